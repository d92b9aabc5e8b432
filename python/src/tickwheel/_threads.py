"""Passing work between threads."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

Call = Callable[[], object]


class Mailbox:
    """Makes calls on a loop, in order. Unlike `call_soon_threadsafe`, it wakes the loop once for many."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._calls: deque[Call] = deque()
        self._woken = False

    def post(self, call: Call) -> None:
        self._calls.append(call)
        if not self._woken:
            self._woken = True
            with suppress(RuntimeError):  # The loop has closed, so the worker has ended.
                self._loop.call_soon_threadsafe(self._empty)

    def _empty(self) -> None:
        self._woken = False
        for _ in range(len(self._calls)):
            self._loop.call_soon(self._calls.popleft())


class DaemonPool:
    """Has a thread for each call. ThreadPoolExecutor would let a stuck handler keep the process from exiting."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Call | None] = SimpleQueue()
        self._idle: deque[None] = deque()
        self._threads = 0

    def submit(self, call: Call) -> None:
        if self._idle:
            self._idle.pop()
        else:
            threading.Thread(target=self._serve, name="tickwheel-handler", daemon=True).start()
            self._threads += 1
        self._calls.put(call)

    def close(self) -> None:
        for _ in range(self._threads):
            self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            call()
            self._idle.append(None)
