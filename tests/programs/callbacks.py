"""Reaches one hot function through native code, a generator, a constructor, a thread and other processes."""

import ctypes
import os
import subprocess
import sys
import threading
import time


def spin():
    end = time.thread_time() + 0.25
    while time.thread_time() < end:
        for _ in range(100_000): pass  # @line:spin
    return 0


def größe(): return spin()
def 生成(): yield spin()
def in_thread(): spin()
def in_fork(): spin()
def in_subprocess(): spin()


class Outer:
    class Inner:
        def __init__(self, is_slow):
            if is_slow:
                spin()


def main():
    callback = ctypes.CFUNCTYPE(ctypes.c_uint64)(größe)
    ctypes.CDLL("./libpython_extension.so").call_back(callback)
    list(生成())
    # After many calls, the interpreter enters `__init__` through a frame of its own.
    for count in range(1000):
        Outer.Inner(count == 999)
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()
    subprocess.run([sys.executable, __file__, "child"], check=True)
    if os.fork() == 0:
        in_fork()
        os._exit(0)
    os.wait()


in_subprocess() if sys.argv[1:] else main()
