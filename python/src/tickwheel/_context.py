"""What a handler knows about its attempt, and can do to it."""

import asyncio
import json
import threading
from datetime import datetime, timedelta, timezone
from typing import Any

from ._log_buffer import LogBuffer
from ._outcome import storable
from ._secrets import Secrets
from ._values import Duration, seconds
from ._wire import Fields, Grant

_STATE_KIB = 16
_EPOCH = datetime.fromtimestamp(0, timezone.utc)


class Attempt:
    """What a handler and the worker share."""

    def __init__(self, run: bytes, grant: Grant, worker: str, secrets: Secrets, log: LogBuffer) -> None:
        self.run = run
        self.grant = grant
        self.worker = worker
        self.secrets = secrets
        self.log = log
        self.saved: str | None = None
        self.stop_outcome: Fields | None = None
        # Set once the handler has heard of the stop. One that has not did all its work, so its own outcome stands.
        self.heard_outcome: Fields | None = None
        self.watches_for_stop = False
        self.stop_for_threads = threading.Event()
        self.stop_for_tasks = asyncio.Event()
        self.task: asyncio.Task[None] | None = None
        self.timeout: asyncio.TimerHandle | None = None


class Context:
    """A handler's first argument. Its other threads and tasks may use it too."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._grant = attempt.grant

    @property
    def job(self) -> str:
        return self._grant.job

    @property
    def run_id(self) -> str:
        """The same for each attempt and task of a run. With the step and shard, it is an idempotency key."""
        return self._attempt.run.hex()

    @property
    def attempt(self) -> int:
        """From 1."""
        return self._grant.attempt

    @property
    def scheduled_at(self) -> datetime:
        return _EPOCH + timedelta(milliseconds=self._grant.scheduled_at)

    @property
    def key(self) -> str | None:
        return self._grant.key

    @property
    def worker(self) -> str:
        return self._attempt.worker

    @property
    def parent(self) -> str | None:
        """The run whose chain triggered this one."""
        return self._grant.parent.hex() if self._grant.parent else None

    @property
    def traceparent(self) -> str | None:
        return self._grant.traceparent

    @property
    def step(self) -> str | None:
        return self._grant.step

    @property
    def shard(self) -> int:
        """From 0."""
        return self._grant.shard or 0

    @property
    def shards(self) -> int:
        return self._grant.shards or 1

    def item(self) -> Any:
        """This task's item of a map."""
        if self._grant.item is None:
            raise LookupError(f"this task of {self.job} has no item; give its step a `map`")
        return json.loads(self._grant.item)

    def input(self, step: str) -> Any:
        """The result of an earlier step."""
        inputs = json.loads(self._grant.inputs or "{}")
        if step not in inputs:
            raise LookupError(f"this task of {self.job} has no input from {step}; add that to its step's `after`")
        return inputs[step]

    def state(self) -> Any:
        """The job's saved state, or None."""
        return json.loads(self._grant.state or "null")

    def save_state(self, state: object) -> None:
        """Keeps up to 16 KiB of JSON for the job. It is written with the attempt's outcome, whatever that is."""
        self._attempt.saved = storable("the saved state", state, _STATE_KIB, self._attempt.secrets)

    def secret(self, name: str) -> str:
        """One of the worker's secrets, which are masked in logs, errors, results and saved state."""
        return self._attempt.secrets.reveal(name)

    def log(self, line: object) -> None:
        text = line.decode(errors="replace") if isinstance(line, bytes) else str(line)
        self._attempt.log.write(self._attempt.secrets.mask(text) + "\n")

    def progress(self, done: int, total: int) -> None:
        if not all(type(count) is int and 0 <= count < 2**63 for count in (done, total)):
            raise ValueError(f"progress is {done!r} of {total!r}; give whole numbers of zero or more")
        self._attempt.log.set_progress(done, total)

    def is_cancelled(self) -> bool:
        """Whether the attempt has been told to stop. Asking earns an async handler the grace period."""
        self._attempt.watches_for_stop = True
        if self._attempt.stop_outcome:
            self._attempt.heard_outcome = self._attempt.stop_outcome
        return self._attempt.heard_outcome is not None

    async def cancelled(self) -> None:
        """Waits, on the handler's loop, until the attempt is told to stop."""
        while not self.is_cancelled():
            await self._attempt.stop_for_tasks.wait()

    def wait_cancelled(self, timeout: Duration | None = None) -> bool:
        """Blocks the thread until the attempt is told to stop, or for `timeout`, and says whether it has been."""
        limit = None if timeout is None else seconds("the timeout", timeout)
        if not self.is_cancelled():
            self._attempt.stop_for_threads.wait(limit)
        return self.is_cancelled()
