"""Takes turns between a line that mostly faults and one that only computes, while it has a child and an idle thread."""

import subprocess
import threading
import time

threading.Thread(target=threading.Event().wait, daemon=True).start()
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
computing = 0
while time.thread_time() < 4:
    bytearray(40 << 20)
    start = time.thread_time_ns()
    for number in range(100_000): number * number  # @line:compute
    computing += time.thread_time_ns() - start
child.communicate()
print(computing)
