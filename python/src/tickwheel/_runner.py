"""Runs handlers: async ones on the program's loop, and the others on threads."""

import asyncio
import contextvars
import inspect
import json
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from ._capture import current_context
from ._context import Attempt, Context
from ._outcome import GiveUp, RunAgainIn, of_error, of_value
from ._settings import Handler, Settings
from ._threads import DaemonPool, Mailbox
from ._wire import Fields

OnEnd = Callable[[Attempt, Fields], None]


def _is_async(handler: Handler) -> bool:
    return inspect.iscoroutinefunction(handler) or inspect.iscoroutinefunction(type(handler).__call__)


class Runner:
    """It is made on the program's loop, and called from the link's."""

    def __init__(self, settings: Settings) -> None:
        self._handlers = {name: (handler, _is_async(handler)) for name, handler in settings.handlers.items()}
        self._grace = settings.grace
        self._loop = asyncio.get_running_loop()
        self._mailbox = Mailbox(self._loop)
        self._variables = contextvars.copy_context()
        self._threads = DaemonPool()

    def start(self, attempt: Attempt, on_end: OnEnd) -> None:
        """Calls `on_end` once, from any thread."""
        try:
            name = attempt.grant.handler
            if name is None or name not in self._handlers:
                raise LookupError(f"this worker has no handler {name}; register it with `@worker.handler`")
            handler, is_async = self._handlers[name]
            variables = self._variables.copy()
            if is_async:
                self._mailbox.post(partial(variables.run, self._spawn, handler, attempt, on_end))
            else:
                self._threads.submit(partial(variables.run, self._run_sync, handler, attempt, on_end))
        except (LookupError, RuntimeError) as error:  # The latter when the system has no thread left.
            on_end(attempt, of_error(error, attempt.secrets))

    def stop(self, attempt: Attempt, outcome: Fields) -> None:
        if attempt.stop_outcome is None:
            attempt.stop_outcome = outcome
            attempt.stop_for_threads.set()
            self._mailbox.post(partial(self._interrupt, attempt))

    async def wait_until_unblocked(self) -> None:
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self._loop))

    def close(self) -> None:
        self._threads.close()

    def _interrupt(self, attempt: Attempt) -> None:
        attempt.stop_for_tasks.set()
        if attempt.task:
            self._loop.call_later(self._grace if attempt.watches_for_stop else 0, _cancel, attempt)

    def _spawn(self, handler: Handler, attempt: Attempt, on_end: OnEnd) -> None:
        attempt.task = self._loop.create_task(self._run_async(handler, attempt, on_end))

    async def _run_async(self, handler: Handler, attempt: Attempt, on_end: OnEnd) -> None:
        try:
            outcome = attempt.stop_outcome or _returned(attempt, await _call(handler, attempt))
        except BaseException as error:
            outcome = _raised(attempt, error)
        attempt.task = None
        on_end(attempt, outcome)

    def _run_sync(self, handler: Handler, attempt: Attempt, on_end: OnEnd) -> None:
        try:
            outcome = attempt.stop_outcome or _returned(attempt, _call(handler, attempt))
        except BaseException as error:
            outcome = _raised(attempt, error)
        on_end(attempt, outcome)


def _cancel(attempt: Attempt) -> None:
    if attempt.task:
        attempt.heard_outcome = attempt.stop_outcome
        attempt.task.cancel()


def _call(handler: Handler, attempt: Attempt) -> Any:
    context = Context(attempt)
    current_context.set(context)
    return handler(context, json.loads(attempt.grant.params or "null"))


def _returned(attempt: Attempt, value: object) -> Fields:
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("the handler returned a coroutine; await it, and make each wrapper of it `async def`")
    return attempt.heard_outcome or of_value(value, attempt.secrets)


def _raised(attempt: Attempt, error: BaseException) -> Fields:
    was_interrupted = attempt.heard_outcome and isinstance(error, asyncio.CancelledError)
    if not was_interrupted and not isinstance(error, GiveUp | RunAgainIn):
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
            frames = frames.tb_next
        Context(attempt).log("".join(traceback.format_exception(type(error), error, frames)).rstrip())
    return attempt.heard_outcome or of_error(error, attempt.secrets)
