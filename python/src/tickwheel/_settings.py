"""A worker's checked settings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._context import Context
from ._secrets import Secrets

Handler = Callable[[Context, Any], Any]


@dataclass(frozen=True)
class Settings:
    nats_options: dict[str, Any]
    namespace: str
    name: str
    groups: list[str]
    slots: int
    grace: float
    drain_timeout: float | None
    secrets: Secrets
    log_level: int
    handlers: dict[str, Handler]
