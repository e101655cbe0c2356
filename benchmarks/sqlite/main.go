// A Go program that uses SQLite through cgo, with many short calls from several places and a few long ones.
package main

/*
#cgo LDFLAGS: -lsqlite3
#include <sqlite3.h>
#include <stdlib.h>
*/
import "C"
import (
	"fmt"
	"unsafe"
)

var db *C.sqlite3

func prepare(query string) *C.sqlite3_stmt {
	text := C.CString(query)
	defer C.free(unsafe.Pointer(text))
	var statement *C.sqlite3_stmt
	if C.sqlite3_prepare_v2(db, text, -1, &statement, nil) != C.SQLITE_OK {
		panic(C.GoString(C.sqlite3_errmsg(db)))
	}
	return statement
}

// run executes a statement, and returns the sum of its first column.
func run(statement *C.sqlite3_stmt, arguments ...int) (sum int) {
	for index, argument := range arguments {
		C.sqlite3_bind_int64(statement, C.int(index+1), C.sqlite3_int64(argument))
	}
	for C.sqlite3_step(statement) == C.SQLITE_ROW {
		sum += int(C.sqlite3_column_int64(statement, 0))
	}
	C.sqlite3_reset(statement)
	return sum
}

func main() {
	C.sqlite3_open(C.CString(":memory:"), &db)
	run(prepare("create table sales (id integer primary key, shop integer, price integer)"))
	run(prepare("create index by_shop on sales (shop)"))
	insert := prepare("insert into sales values (?, ?, ?)")
	find := prepare("select price from sales where id = ?")
	total := prepare("select sum(price) from sales group by price % 100")
	sum := 0
	for id := 1; id <= 600_000; id++ {
		run(insert, id, id*7919%1000, id*31%977)
		sum += run(find, id/2+1)
		if id%100_000 == 0 {
			sum += run(total)
		}
	}
	fmt.Println(sum)
}
