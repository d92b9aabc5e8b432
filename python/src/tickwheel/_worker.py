"""A worker's settings, handlers and life."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from inspect import signature
from typing import Any, TypeVar

from ._capture import capturing
from ._link import Link
from ._nats_url import nats_options
from ._runner import Runner
from ._secrets import VARIABLE_PREFIX, Secrets
from ._settings import Handler, Settings
from ._values import Duration, checked_name, seconds, to_utf8

_MOST_SLOTS = 10_000

H = TypeVar("H", bound=Handler)


class Worker:
    """Runs handlers for the schedulers. docs/python.md describes the arguments."""

    def __init__(
        self,
        nats: str | None = None,
        *,
        namespace: str | None = None,
        groups: Iterable[str] = ("default",),
        slots: int = 512,
        name: str | None = None,
        grace: Duration = 10,
        drain_timeout: Duration | None = None,
        secrets: Mapping[str, str] | None = None,
        log_level: int = logging.INFO,
    ) -> None:
        if type(slots) is not int or not 1 <= slots <= _MOST_SLOTS:
            raise ValueError(f"slots is {slots!r}; give a whole number from 1 to {_MOST_SLOTS}")
        if isinstance(groups, str) or not (group_names := set(groups)):
            raise ValueError(f"groups is {groups!r}; give a list of one or more names")
        own_secrets = {
            variable.removeprefix(VARIABLE_PREFIX): value
            for variable, value in os.environ.items()
            if variable.startswith(VARIABLE_PREFIX)
        }
        self._settings = Settings(
            nats_options=nats_options(nats or os.environ.get("TICKWHEEL_NATS") or "nats://127.0.0.1:4222"),
            namespace=checked_name("the namespace", namespace or os.environ.get("TICKWHEEL_NAMESPACE") or "tickwheel"),
            name=to_utf8(name or socket.gethostname()).decode(),
            groups=sorted(checked_name("the group", group) for group in group_names),
            slots=slots,
            grace=seconds("grace", grace),
            drain_timeout=None if drain_timeout is None else seconds("drain_timeout", drain_timeout),
            secrets=Secrets({**own_secrets, **(secrets or {})}),
            log_level=log_level,
            handlers={},
        )
        self._is_serving = False

    def handler(self, name: str) -> Callable[[H], H]:
        """Registers a function of a Context and the params, sync or async, under the name that jobs use."""
        if not isinstance(name, str):
            raise TypeError('a handler needs a name; write @worker.handler("NAME")')
        checked_name("the handler", name)

        def register(function: H) -> H:
            if self._is_serving:
                raise RuntimeError(f"the handler {name} comes too late; register it before the worker runs")
            if name in self._settings.handlers:
                raise ValueError(f"the handler {name} is registered twice; rename one")
            try:
                signature(function).bind("context", "params")
            except TypeError as error:
                raise TypeError(f"the handler {name} cannot be called: {error}; take (context, params)") from None
            self._settings.handlers[name] = function
            return function

        return register

    def run(self) -> None:
        """Serves until SIGTERM, Ctrl-C or `tickwheel drain`, and then drains."""
        asyncio.run(self.serve())

    async def serve(self, until: Awaitable[object] | None = None) -> None:
        """As `run`, with async handlers on the current loop. Given `until`, it drains after that, not at signals."""
        if not self._settings.handlers:
            raise RuntimeError('the worker has no handlers; register one with @worker.handler("NAME")')
        self._is_serving = True
        with capturing(self._settings.log_level):
            link = Link(self._settings, Runner(self._settings))
            with _on_signals(link.escalate) if until is None else nullcontext():
                await _outlast(link, asyncio.Future() if until is None else asyncio.ensure_future(until))


async def _outlast(link: Link, until: asyncio.Future[object]) -> None:
    ended = asyncio.wrap_future(link.start())
    either: list[asyncio.Future[Any]] = [ended, until]
    try:
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    finally:
        # A cancelled `serve` drains too, or its attempts would be lost.
        until.cancel()
        link.drain()
        await ended
    if until.done() and not until.cancelled():
        until.result()


@contextmanager
def _on_signals(act: Callable[[], None]) -> Iterator[None]:
    # The loop's own signal handling would wait for a handler that blocks it.
    try:
        before = {number: signal.signal(number, lambda *_: act()) for number in (signal.SIGTERM, signal.SIGINT)}
    except ValueError:
        raise RuntimeError("only the main thread gets signals; on another, use `serve(until=...)`") from None
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
