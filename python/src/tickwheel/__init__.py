"""Workers and a client for the tickwheel job scheduler."""

from ._client import ApiError, AsyncClient, Client, TimerAnswer, Triggered, Unconfirmed
from ._context import Context
from ._outcome import GiveUp, RunAgainIn
from ._worker import Worker

__all__ = [
    "ApiError",
    "AsyncClient",
    "Client",
    "Context",
    "GiveUp",
    "RunAgainIn",
    "TimerAnswer",
    "Triggered",
    "Unconfirmed",
    "Worker",
]
