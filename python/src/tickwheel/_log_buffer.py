"""The part of one attempt's log that has not been sent."""

import threading
from collections import deque
from collections.abc import Callable

from ._values import boundary_before, to_utf8
from ._wire import Fields, Grant

_KEPT_AT_EACH_END = 256 * 1024
_CHUNK_BYTES = 16 * 1024
_CHUNK_OVERHEAD = 512


class LogBuffer:
    """Holds at most the head and the tail of a log. Any thread may write to it."""

    def __init__(self, run: bytes, grant: Grant, on_news: Callable[["LogBuffer"], None]) -> None:
        self._run = run
        self._grant = grant
        self._on_news = on_news
        self._lock = threading.RLock()
        self._closed = False
        self._announced = False
        self._written = 0
        self._head = bytearray()
        self._head_end = 0
        self._tail = bytearray()
        self._progress: Fields | None = None
        self._seq = 0
        self._sent_tail: deque[tuple[int, int]] = deque()  # Each chunk's seq, and the offset of its end.
        self._sent_progress: list[int] = []

    def write(self, text: str) -> None:
        data = to_utf8(text)
        with self._lock:
            if self._closed:
                return
            in_head = self._written == self._head_end
            cut = boundary_before(data, _KEPT_AT_EACH_END - self._written) if in_head else 0
            self._head += data[:cut]
            self._head_end += cut
            self._tail += data[cut:]
            self._written += len(data)
            if (excess := len(self._tail) - _KEPT_AT_EACH_END) > 0:
                del self._tail[: boundary_before(self._tail, excess)]
            self._announce()

    def set_progress(self, done: int, total: int) -> None:
        with self._lock:
            if not self._closed:
                self._progress = {"done": done, "total": total}
                self._announce()

    def close(self) -> None:
        with self._lock:
            self._closed = True

    @property
    def size(self) -> int:
        return len(self._head) + len(self._tail) + _CHUNK_OVERHEAD

    def take(self) -> list[tuple[Fields, int]]:
        """Empties the buffer into chunks, each with its size."""
        with self._lock:
            self._announced = False
            chunks = []
            while self._head:
                chunks.append(self._chunk(self._head, self._head_end, passing=False, replaces=[]))
            while self._tail:
                outdated = []
                while self._sent_tail and self._sent_tail[0][1] <= self._written - _KEPT_AT_EACH_END:
                    outdated.append(self._sent_tail.popleft()[0])
                chunks.append(self._chunk(self._tail, self._written, passing=True, replaces=outdated))
                self._sent_tail.append((self._seq, self._written - len(self._tail)))
            if self._progress:
                # Each report replaces the last, or a long attempt's progress would fill its log.
                chunk, size = self._chunk(bytearray(), self._written, passing=True, replaces=self._sent_progress)
                chunk["entry"]["progress"], self._progress = self._progress, None
                self._sent_progress = [self._seq]
                chunks.append((chunk, size))
            return chunks

    def _chunk(self, source: bytearray, end: int, *, passing: bool, replaces: list[int]) -> tuple[Fields, int]:
        offset = end - len(source)
        cut = boundary_before(source, _CHUNK_BYTES)
        output = [{"stream": "log", "text": source[:cut].decode()}] if cut else []
        del source[:cut]
        self._seq += 1
        grant = self._grant
        entry = {"step": grant.step, "shard": grant.shard, "attempt": grant.attempt, "offset": offset, "output": output}
        chunk = {"run": self._run, "seq": self._seq, "passing": passing, "replaces": replaces, "entry": entry}
        return chunk, cut + _CHUNK_OVERHEAD + 5 * len(replaces)

    def _announce(self) -> None:
        if not self._announced:
            self._announced = True
            self._on_news(self)
