"""Two threads compete for the GIL while the main thread sleeps."""

import threading
import time

end = time.monotonic() + 1


def compete():
    while time.monotonic() < end: pass  # @line:compete


for _ in range(2):
    threading.Thread(target=compete).start()
time.sleep(1)  # @line:sleep
