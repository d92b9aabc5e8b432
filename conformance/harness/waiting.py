"""Waiting on conditions."""

import time
from collections.abc import Callable
from typing import TypeVar

PATIENCE_SECONDS = 20

T = TypeVar("T")


def eventually(what: str, look: Callable[[], T | None]) -> T:
    """Gives the first true value of `look`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        assert time.monotonic() < deadline, f"waited {PATIENCE_SECONDS} s for {what}"
        time.sleep(0.01)
    return found
