"""Joins the protocol to NATS and the handlers, on a thread that no handler can block."""

import asyncio
import secrets
import threading
import time
from concurrent.futures import Future
from functools import partial

from ._connection import Connection, logger
from ._context import Attempt
from ._log_buffer import LogBuffer
from ._log_pump import LogPump
from ._machine import Machine
from ._outcome import CANCELLED, SHUT_DOWN, TIMED_OUT
from ._runner import Runner
from ._settings import Settings
from ._threads import Mailbox
from ._wire import Fields, Grant, decode_orders

_TICK_SECONDS = 0.025
_LAST_RESULTS_SECONDS = 3


class Link:
    """Only `start`, `drain` and `escalate` are for other threads."""

    def __init__(self, settings: Settings, runner: Runner) -> None:
        worker_id = secrets.randbits(64)
        self._settings = settings
        self._runner = runner
        self._born = time.monotonic()
        self._loop = asyncio.new_event_loop()
        self._mailbox = Mailbox(self._loop)
        self._machine = Machine(worker_id, settings, self._clock)
        self._connection = Connection(settings, worker_id, self._on_orders, self._machine.answer_roll_call)
        self._logs = LogPump(self._connection.deliver_logs)
        self._attempts: dict[int, Attempt] = {}
        self._changed = asyncio.Event()
        self._out_of_time = asyncio.Event()
        self._has_given_up = False
        self._was_signalled = False
        self._unreadable = 0

    def start(self) -> Future[None]:
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()

        def run() -> None:
            try:
                self._loop.run_until_complete(self._serve())
            except BaseException as error:
                ended.set_exception(error)
            else:
                ended.set_result(None)
            finally:
                self._runner.close()
                self._loop.close()

        threading.Thread(target=run, name="tickwheel-link", daemon=True).start()
        return ended

    def drain(self) -> None:
        self._mailbox.post(self._drain)

    def escalate(self) -> None:
        """Drains at the first call, and stops the attempts at the next."""
        self._mailbox.post(self._abort if self._was_signalled else self._drain)
        self._was_signalled = True

    async def _serve(self) -> None:
        duties = (self._report(), self._connection.stay_connected(), self._logs.run(), self._tick(), self._give_up())
        tasks = [asyncio.create_task(duty) for duty in duties]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            await self._connection.close()
            if leftovers := asyncio.all_tasks() - {asyncio.current_task()}:
                for leftover in leftovers:
                    leftover.cancel()
                await asyncio.wait(leftovers, timeout=1)

    async def _report(self) -> None:
        is_last = False
        while not is_last:
            await self._changed.wait()
            self._changed.clear()
            if is_last := self._machine.is_drained or self._has_given_up:
                self._machine.leave()
            reports = self._machine.take_reports()
            await self._connection.send(reports, listening=self._machine.listening)

    async def _tick(self) -> None:
        while True:
            # While a send is stuck, repeats would only pile up behind it.
            if not self._changed.is_set():
                self._machine.repeat_unanswered()
                self._changed.set()
            await asyncio.sleep(_TICK_SECONDS)

    async def _give_up(self) -> None:
        await self._out_of_time.wait()
        await asyncio.sleep(self._settings.grace + _LAST_RESULTS_SECONDS)
        # While a handler blocks the loop the process cannot exit, so it must not say that it has.
        await self._runner.wait_until_unblocked()
        logger.warning("leaving with results unconfirmed, and %d handlers that have not returned", len(self._attempts))
        self._has_given_up = True
        await asyncio.sleep(_LAST_RESULTS_SECONDS)

    def _on_orders(self, message: bytes) -> None:
        try:
            orders = decode_orders(message)
        except ValueError as error:
            self._unreadable += 1
            if self._unreadable.bit_count() == 1:
                logger.warning("dropped an unreadable message (%d so far): %s", self._unreadable, error)
            return
        if orders.drain:
            self._drain()
        for run, grant in self._machine.obey(orders):
            self._start(grant.whole_run or run, grant)
        for token in orders.stop:
            if attempt := self._attempts.get(token):
                self._runner.stop(attempt, CANCELLED)
        self._changed.set()

    def _start(self, run: bytes, grant: Grant) -> None:
        log = LogBuffer(run, grant, self._post_log)
        attempt = Attempt(run, grant, self._settings.name, self._settings.secrets, log)
        self._attempts[grant.token] = attempt
        if grant.timeout_ms is not None:
            attempt.timeout = self._loop.call_later(grant.timeout_ms / 1000, self._runner.stop, attempt, TIMED_OUT)
        self._runner.start(attempt, self._post_end)

    def _post_log(self, log: LogBuffer) -> None:
        self._mailbox.post(partial(self._logs.notice, log))

    def _post_end(self, attempt: Attempt, outcome: Fields) -> None:
        attempt.log.close()
        outcome = outcome | {"ended": self._clock()}
        if attempt.saved is not None:
            outcome["save"] = attempt.saved
        self._mailbox.post(partial(self._end, attempt, outcome))

    def _end(self, attempt: Attempt, outcome: Fields) -> None:
        del self._attempts[attempt.grant.token]
        if attempt.timeout:
            attempt.timeout.cancel()
        # Whoever follows a log stops when its run ends, so the log goes first.
        self._logs.when_stored(attempt.log, partial(self._finish, attempt.grant.token, outcome))

    def _finish(self, token: int, outcome: Fields) -> None:
        self._machine.finish(token, outcome)
        self._changed.set()

    def _drain(self) -> None:
        if not self._machine.draining:
            logger.info("draining: taking no more runs, with %d under way", len(self._attempts))
            self._machine.drain()
            self._changed.set()
            if self._settings.drain_timeout is not None:
                self._loop.call_later(self._settings.drain_timeout, self._abort)

    def _abort(self) -> None:
        self._machine.drop_claims()
        for attempt in self._attempts.values():
            self._runner.stop(attempt, SHUT_DOWN)
        self._out_of_time.set()

    def _clock(self) -> int:
        return int((time.monotonic() - self._born) * 1000)
