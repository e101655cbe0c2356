"""Compiles, runs and frees functions all the time, so that their addresses are reused. Each has its own file and line."""

import time

end = time.thread_time() + 1.5
count = 0
while time.thread_time() < end:
    line = count % 50 + 1
    scope = {}
    text = "\n" * (line - 1) + f"def f{line}(n): return n and f{line}(n - 1) + sum(map(f{line}, [0] * 20))"
    exec(compile(text, f"/generated/f{line}.py", "exec"), scope)
    scope[f"f{line}"](100)
    scope.clear()
    count += 1
