"""Copies a handler's `logging` records to its attempt's log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ._context import Context

current_context: ContextVar[Context] = ContextVar("tickwheel_context")
current_capture: ContextVar[logging.Handler] = ContextVar("tickwheel_capture")


class _Capture(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # With several workers in a process, each copies only the records of its own handlers.
        if current_capture.get(None) is self and (context := current_context.get(None)):
            try:
                context.log(self.format(record))
            except Exception:
                self.handleError(record)


@contextmanager
def capturing(level: int) -> Iterator[None]:
    # Without this, a program that has not set up logging would make no INFO records, and print no warnings.
    logging.basicConfig(level=min(level, logging.WARNING))
    capture = _Capture(level)
    capture.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
    logging.root.addHandler(capture)
    before = current_capture.set(capture)
    try:
        yield
    finally:
        current_capture.reset(before)
        logging.root.removeHandler(capture)
