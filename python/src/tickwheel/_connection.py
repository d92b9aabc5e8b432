"""A worker's connection to NATS."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError

from ._machine import Replica
from ._settings import Settings
from ._wire import Fields, crew, encode

_RETRY_SECONDS = 0.25
_PATIENCE_SECONDS = 2
_FAILURES = (NatsError, OSError, asyncio.TimeoutError)

logger = logging.getLogger("tickwheel")


class Connection:
    """It drops the reports that it cannot send, as the protocol repeats all that matters."""

    def __init__(
        self, settings: Settings, worker_id: int, on_orders: Callable[[bytes], None], on_connect: Callable[[], None]
    ) -> None:
        self._settings = settings
        self._id = worker_id
        self._crew = crew(settings.groups)
        self._on_orders = on_orders
        self._on_connect = on_connect
        self._client = Client()
        self._is_subscribed = False
        self._has_connected = False
        self._offers: dict[str, Subscription] = {}
        self._last_complaint = ""

    async def stay_connected(self) -> None:
        """nats-py reconnects by itself, but closes for good after most errors that a server sends."""
        while True:
            closed = asyncio.Event()
            self._client, self._offers, self._is_subscribed = Client(), {}, False
            await self._connect(closed)
            await closed.wait()
            await asyncio.sleep(_RETRY_SECONDS)

    async def send(self, reports: list[tuple[Replica, Fields]], *, listening: bool) -> None:
        if not (self._is_subscribed and self._client.is_connected):
            return
        try:
            await self._listen(listening)
            for replica, report in reports:
                to = "all" if replica is None else f"{replica:016x}"
                await self._client.publish(self._subject(f"report.{self._crew}.{to}"), encode(report))
        except _FAILURES as error:
            await self._complain(error)

    async def deliver_logs(self, message: bytes) -> None:
        while True:
            if self._client.is_connected:
                with suppress(*_FAILURES):
                    await self._client.request(self._subject("log"), message, timeout=_PATIENCE_SECONDS)
                    return
            await asyncio.sleep(_RETRY_SECONDS)

    async def close(self) -> None:
        with suppress(*_FAILURES):
            if self._client.is_connected:
                await self._client.flush(_PATIENCE_SECONDS)
        with suppress(*_FAILURES):
            if self._has_connected:
                await asyncio.wait_for(self._client.close(), _PATIENCE_SECONDS)

    async def _connect(self, closed: asyncio.Event) -> None:
        async def on_close() -> None:
            closed.set()

        await self._client.connect(
            **self._settings.nats_options,
            inbox_prefix=f"_WORKERS.{self._crew}",
            max_reconnect_attempts=-1,
            reconnect_time_wait=1,
            ping_interval=_PATIENCE_SECONDS,
            max_outstanding_pings=3,
            error_cb=self._complain,
            closed_cb=on_close,
            reconnected_cb=self._greet,
        )
        with suppress(*_FAILURES):  # Only a closed client fails here, and that is replaced.
            for subject in (f"worker.{self._crew}.{self._id:016x}", "worker.all"):
                await self._client.subscribe(self._subject(subject), cb=self._receive)
            self._is_subscribed = self._has_connected = True
            await self._greet()

    async def _greet(self) -> None:
        self._last_complaint = ""
        logger.info("worker %s is connected to NATS", self._settings.name)
        self._on_connect()

    async def _listen(self, listening: bool) -> None:
        for group in self._settings.groups:
            if listening and group not in self._offers:
                subject = self._subject(f"offer.{group}")
                self._offers[group] = await self._client.subscribe(subject, "workers", self._receive)
            elif not listening and group in self._offers:
                await self._offers.pop(group).unsubscribe()

    async def _receive(self, message: Msg) -> None:
        self._on_orders(message.data)

    async def _complain(self, error: Exception) -> None:
        cause = str(error) or type(error).__name__
        servers = ", ".join(self._settings.nats_options["servers"])
        if not self._has_connected and "authorization violation" in cause.lower():
            raise PermissionError(f"NATS at {servers} refused the login; correct it in the URL") from None
        if cause != self._last_complaint:
            self._last_complaint = cause
            logger.warning("NATS at %s (TICKWHEEL_NATS): %s; the worker keeps trying", servers, cause)

    def _subject(self, rest: str) -> str:
        return f"{self._settings.namespace}.{rest}"
