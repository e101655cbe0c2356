"""Runs the script that its arguments name, and writes the seconds that it took to the file `seconds`."""

import runpy
import sys
import time

sys.argv = sys.argv[1:]
start = time.perf_counter()
runpy.run_path(sys.argv[0], run_name="__main__")
with open("seconds", "w") as file:
    print(time.perf_counter() - start, file=file)
