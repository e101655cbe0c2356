"""Calls, classes, dictionaries, strings, generators and regular expressions, for the given number of rounds."""

import re
import sys
from collections import Counter, deque


class Account:
    def __init__(self, name: str) -> None:
        self.name = name
        self.entries: list[float] = []

    def book(self, amount: float) -> None:
        if amount < -90:
            raise ValueError(amount)
        self.entries.append(amount)

    @property
    def balance(self) -> float:
        return sum(self.entries)


def ledger(seed: int) -> int:
    accounts = {name: Account(name) for name in (f"account {number:03}" for number in range(200))}
    for step in range(15000):
        try:
            accounts["account %03d" % (step * seed % 200)].book(step * 37 % 200 - 99.5)
        except ValueError:
            pass
    return int(sorted(accounts.values(), key=lambda account: (account.balance, account.name))[0].balance)


def words(seed: int) -> int:
    text = " ".join(hex(number * number * seed % 4099).upper() for number in range(10000))
    counts = Counter(match.group(1).lower() for match in re.finditer(r"0X([0-9A-F]+)\b", text))
    return sum(len(word) * count for word, count in counts.most_common(100)) + len(text.replace("A", "ab").split("B"))


def search(size: int) -> int:
    distances, queue = {(0, 0): 0}, deque([(0, 0)])
    while queue:
        x, y = here = queue.popleft()
        for there in [(x + dx, y + dy) for dx, dy in ((1, 2), (2, -1), (-1, 1))]:
            if all(0 <= part < size for part in there) and there not in distances:
                distances[there] = distances[here] + 1
                queue.append(there)
    return max(distances.values())


def fibonacci(number: int) -> int:
    return number if number < 2 else fibonacci(number - 1) + fibonacci(number - 2)


print(sum(ledger(seed) + words(seed) + search(70) + fibonacci(21) for seed in range(1, int(sys.argv[1]) + 1)))
