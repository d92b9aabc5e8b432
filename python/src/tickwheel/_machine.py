"""A worker's side of the protocol, without any input or output."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ._settings import Settings
from ._wire import Fields, Grant, Offer, Orders, batches

_HEARTBEAT_MS = 1000
_REPEAT_MS = 250
_FULL_BEFORE_LEAVING_MS = 50
_ITEM_OVERHEAD = 128
# With this much unconfirmed, the worker takes no more runs.
_MOST_RESULTS = 50_000
_MOST_RESULT_BYTES = 64 * 1024 * 1024

Replica = int | None
EVERY_REPLICA: Replica = None


@dataclass(slots=True)
class _Unanswered:
    fields: Fields
    size: int
    repeat_at: int


class Machine:
    """A token is claimed, then running, then finished. It never goes back, so an attempt starts once."""

    def __init__(self, worker_id: int, settings: Settings, clock: Callable[[], int]) -> None:
        self._id = worker_id
        self._settings = settings
        self._clock = clock
        self._seq = itertools.count(1)
        self._next_token = 1
        self._claimed: dict[int, _Unanswered] = {}
        self._running: dict[int, tuple[bytes, int]] = {}  # The run, and the replica that granted it.
        self._finished: dict[int, _Unanswered] = {}
        self._finished_bytes = 0
        self._outbox: defaultdict[Replica, list[tuple[tuple[str, Fields], int]]] = defaultdict(list)
        self._heartbeat_at = 0
        self._full_since: int | None = None
        self._gone = False
        self.draining = False
        self.listening = True

    @property
    def is_drained(self) -> bool:
        return self.draining and not (self._claimed or self._running or self._finished)

    def obey(self, orders: Orders) -> list[tuple[bytes, Grant]]:
        """Gives the attempts to start. Stopping and draining are left to the caller."""
        for token in orders.confirmed:
            if result := self._finished.pop(token, None):
                self._finished_bytes -= result.size
        for token in orders.refused:
            if self._claimed.pop(token, None):
                self._outbox.setdefault(orders.replica, [])
        starts = []
        for grant in orders.grants:
            # After a late grant the claim is repeated, which gets a fresh one.
            if grant.token in self._claimed and self._clock() <= grant.start_by:
                run = self._claimed.pop(grant.token).fields["run"]
                self._running[grant.token] = run, orders.replica
                starts.append((run, grant))
        if orders.offer:
            self._answer(orders.offer, orders.replica)
        if orders.roll_call:
            self.answer_roll_call()
        return starts

    def answer_roll_call(self) -> None:
        self._heartbeat_at = 0
        for unanswered in itertools.chain(self._claimed.values(), self._finished.values()):
            unanswered.repeat_at = 0
        self.repeat_unanswered()

    def finish(self, token: int, outcome: Fields) -> None:
        run, replica = self._running.pop(token)
        fields = {"run": run, "token": token, **outcome}
        size = _ITEM_OVERHEAD + sum(len(text.encode()) for text in outcome.values() if isinstance(text, str))
        self._finished[token] = self._send(replica, "results", fields, size)
        self._finished_bytes += size

    def drain(self) -> None:
        self.draining = True
        self._heartbeat_at = 0

    def drop_claims(self) -> None:
        self._claimed.clear()
        self._heartbeat_at = 0

    def leave(self) -> None:
        self._gone = True
        self._heartbeat_at = 0

    def repeat_unanswered(self) -> None:
        now = self._clock()
        for kind, waiting in (("claims", self._claimed), ("results", self._finished)):
            for token, unanswered in waiting.items():
                if unanswered.repeat_at <= now:
                    waiting[token] = self._send(EVERY_REPLICA, kind, unanswered.fields, unanswered.size)

    def take_reports(self) -> list[tuple[Replica, Fields]]:
        now = self._clock()
        self._update_listening(now)
        reports: list[tuple[Replica, Fields]] = []
        if now >= self._heartbeat_at:
            self._heartbeat_at = now + _HEARTBEAT_MS
            reports.append((EVERY_REPLICA, self._report(now) | {"heartbeat": self._heartbeat()}))
        reports += self._queued_reports(now)
        self._outbox.clear()
        return reports

    def _queued_reports(self, now: int) -> Iterator[tuple[Replica, Fields]]:
        for replica, items in self._outbox.items():
            # With no items, the report still tells of free slots.
            for batch in list(batches(items)) or [[]]:
                report = self._report(now)
                for kind, fields in batch:
                    report.setdefault(kind, []).append(fields)
                yield replica, report

    def _free(self) -> int:
        if self.draining or len(self._finished) >= _MOST_RESULTS or self._finished_bytes >= _MOST_RESULT_BYTES:
            return 0
        return self._settings.slots - len(self._claimed) - len(self._running)

    def _answer(self, offer: Offer, replica: int) -> None:
        is_able = offer.handler in self._settings.handlers
        taken = offer.runs[: self._free()] if is_able else []
        answer: Fields = {"offer": offer.id}
        if len(taken) < len(offer.runs):
            answer["declined"] = "draining" if self.draining else "full" if is_able else "unable"
        for token, run in enumerate(taken, self._next_token):
            self._claimed[token] = self._send(replica, "claims", {"run": run, "token": token}, _ITEM_OVERHEAD)
        self._next_token += len(taken)
        # Last, so that a split report never answers an offer ahead of its claims.
        self._send(replica, "answers", answer, _ITEM_OVERHEAD)

    def _send(self, replica: Replica, kind: str, fields: Fields, size: int) -> _Unanswered:
        self._outbox[replica].append(((kind, fields), size))
        return _Unanswered(fields, size, self._clock() + _REPEAT_MS)

    def _update_listening(self, now: int) -> None:
        if self._free():
            self._full_since = None
        elif self._full_since is None:
            self._full_since = now
        stays_full = self._full_since is not None and now - self._full_since >= _FULL_BEFORE_LEAVING_MS
        listening = not (self.draining or stays_full)
        if listening != self.listening:
            self.listening = listening
            self._outbox.setdefault(EVERY_REPLICA, [])

    def _report(self, now: int) -> Fields:
        seq = next(self._seq)
        return {"worker": self._id, "seq": seq, "clock": now, "free": self._free(), "listening": self.listening}

    def _heartbeat(self) -> Fields:
        settings = self._settings
        can_run = [{"handler": name} for name in settings.handlers]
        return {
            "profile": {"name": settings.name, "groups": settings.groups, "can_run": can_run, "slots": settings.slots},
            "draining": self.draining,
            "gone": self._gone,
            "next_token": self._next_token,
            "claimed": list(self._claimed),
            "running": [{"run": run, "token": token} for token, (run, _) in self._running.items()],
            "finished": list(self._finished),
        }
