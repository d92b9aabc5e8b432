"""Sends the attempts' logs to the schedulers."""

import asyncio
from collections.abc import Awaitable, Callable

from ._log_buffer import LogBuffer
from ._wire import BATCH_BYTES, Fields, batches, encode

_GATHER_SECONDS = 0.1
_LONGEST_RESULT_DELAY = 1.0
_BACKLOG_BYTES = 16 * 1024 * 1024


class LogPump:
    """Lives on the link's loop. One request is under way at a time, which keeps each log in order."""

    def __init__(self, deliver: Callable[[bytes], Awaitable[None]]) -> None:
        self._deliver = deliver
        self._unsent: dict[LogBuffer, None] = {}
        self._sending: set[LogBuffer] = set()
        self._awaited: dict[LogBuffer, tuple[Callable[[], None], asyncio.TimerHandle]] = {}
        self._overdue: dict[LogBuffer, int] = {}
        self._overdue_bytes = 0
        self._due = asyncio.Event()

    def notice(self, buffer: LogBuffer) -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._due.set)
        self._unsent[buffer] = None

    def when_stored(self, buffer: LogBuffer, then: Callable[[], None]) -> None:
        """Calls `then` once a closed log is stored, or soon regardless: a result matters more than its log."""
        if buffer in self._unsent or buffer in self._sending:
            timer = asyncio.get_running_loop().call_later(_LONGEST_RESULT_DELAY, self._stop_awaiting, buffer)
            self._awaited[buffer] = then, timer
            self._due.set()
        else:
            then()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            for batch in batches(self._take()):
                await self._deliver(encode(batch))
            for buffer in self._sending:
                if buffer in self._awaited and buffer not in self._unsent:
                    self._release(buffer)
            self._sending.clear()

    def _take(self) -> list[tuple[Fields, int]]:
        chunks: list[tuple[Fields, int]] = []
        total = 0
        for buffer in list(self._unsent):
            if total >= BATCH_BYTES:
                self._due.set()
                break
            del self._unsent[buffer]
            self._overdue_bytes -= self._overdue.pop(buffer, 0)
            self._sending.add(buffer)
            total += buffer.size
            chunks += buffer.take()
        return chunks

    def _release(self, buffer: LogBuffer) -> None:
        then, timer = self._awaited.pop(buffer)
        timer.cancel()
        then()

    def _stop_awaiting(self, buffer: LogBuffer) -> None:
        self._release(buffer)
        if buffer not in self._unsent:
            return
        if self._overdue_bytes > _BACKLOG_BYTES:
            del self._unsent[buffer]
        else:
            self._overdue[buffer] = buffer.size
            self._overdue_bytes += buffer.size
