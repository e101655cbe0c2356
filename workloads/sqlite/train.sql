-- A small shop: inserts, indexes, joins, grouping, sorting, text search, updates and deletes.
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, city TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, item TEXT, quantity INTEGER, price REAL);
CREATE INDEX orders_by_customer ON orders (customer, item);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000)
INSERT INTO customers SELECT i, printf('customer %x', i * 7919 % 65521), 'city ' || (i * i % 61) FROM n;
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
INSERT INTO orders SELECT i, i * 104729 % 2000 + 1, 'item ' || (i * 31 % 499), i % 7 + 1, i % 1000 / 8.0 FROM n;
CREATE INDEX customers_by_name ON customers (name);

SELECT city, count(*), sum(quantity * price) FROM orders JOIN customers ON customers.id = customer GROUP BY city ORDER BY 3;
SELECT name, (SELECT max(price) FROM orders WHERE customer = customers.id) FROM customers WHERE name LIKE '%a%' ORDER BY name;
SELECT DISTINCT item FROM orders WHERE quantity BETWEEN 2 AND 5 AND item GLOB '*1*' ORDER BY item DESC;
SELECT item, rank() OVER (ORDER BY sum(quantity)) FROM orders GROUP BY item;
UPDATE orders SET item = upper(item), quantity = quantity + 1 WHERE id % 3 = 0;
DELETE FROM orders WHERE customer IN (SELECT id FROM customers WHERE city < 'city 3');
SELECT count(*), total(price) FROM orders;
