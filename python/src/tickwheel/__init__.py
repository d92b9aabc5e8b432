"""Workers and a client for the tickwheel job scheduler."""

from ._client import ApiError, AsyncClient, Client, Run, Timer, TimerAnswer, Triggered, Unconfirmed
from ._context import Context
from ._outcome import GiveUp, RunAgainIn
from ._worker import Worker

__all__ = [
    "ApiError",
    "AsyncClient",
    "Client",
    "Context",
    "GiveUp",
    "Run",
    "RunAgainIn",
    "Timer",
    "TimerAnswer",
    "Triggered",
    "Unconfirmed",
    "Worker",
]
