"""Spends CPU time in pure Python, in numpy and in a Rust extension, and prints the nanoseconds of each.

It also prints the steal time that /proc/stat counted during each part, summed over all CPUs.
"""

import ctypes
import json
import os
import time

import numpy

extension = ctypes.CDLL("./libpython_extension.so")
numbers = numpy.random.default_rng(1).random(300_000)


class Reader:
    def __init__(self):
        self.total = 0

    def next(self):
        for number in range(200_000): self.total += number * number  # @line:python


def sort():
    numpy.sort(numbers, kind="stable")  # @line:numpy


def checksum():
    extension.checksum(2_000_000)  # @line:extension


def steal_ns():
    with open("/proc/stat") as stat:
        return int(stat.readline().split()[8]) * 10**9 // os.sysconf("SC_CLK_TCK")


spent = {"python": 0, "numpy": 0, "extension": 0}
steal = dict(spent)
for _ in range(2):
    for name, work, seconds in [("python", Reader().next, 0.5), ("numpy", sort, 0.3), ("extension", checksum, 0.2)]:
        steal_at_start, start = steal_ns(), time.thread_time_ns()
        while time.thread_time_ns() - start < seconds * 1e9:
            work()
        spent[name] += time.thread_time_ns() - start
        steal[name] += steal_ns() - steal_at_start
print(json.dumps({**spent, "steal": steal}))
