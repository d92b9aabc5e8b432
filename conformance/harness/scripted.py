"""A scheduler that says only what a test tells it to."""

import asyncio
import itertools
import json
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any

import msgpack
import nats
from nats.aio.msg import Msg

from .waiting import PATIENCE_SECONDS, eventually

Fields = dict[str, Any]

# Its top bit is set and its hex has a letter, which shows up signed and badly written ids.
REPLICA = 0x8000_0000_0000_00AB
FAR_FUTURE = 2**50


def encode(body: object, version: int = 1) -> bytes:
    return msgpack.packb({"v": version, "body": body})


def grant(token: int, script: Fields | None = None, **fields: object) -> Fields:
    """A grant for the handler `act`."""
    usual = {"start_by": FAR_FUTURE, "attempt": 1, "job": "job", "scheduled_at": 0, "action": {"handler": "act"}}
    return {"token": token, "params": json.dumps(script or {}), **usual, **fields}


class ScriptedScheduler:
    """`reports` has each report so far, with the end of its subject as `crew` and `to`."""

    def __init__(self, url: str, namespace: str | None = None) -> None:
        self.namespace = namespace or f"test-{os.urandom(4).hex()}"
        self.variables = {"TICKWHEEL_NATS": url, "TICKWHEEL_NAMESPACE": self.namespace}
        self.reports: list[Fields] = []
        self.log_requests: list[Msg] = []
        self.answers_logs = True
        self._offers = itertools.count(1)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._nats = self._wait(nats.connect(url))
        self._wait(self._nats.subscribe(f"{self.namespace}.report.*.*", cb=self._on_report))
        self._wait(self._nats.subscribe(f"{self.namespace}.log", cb=self._on_log))
        self._wait(self._nats.flush())

    def close(self) -> None:
        self._wait(self._nats.close())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def report(self, what: str, fits: Callable[[Fields], object], since: int = 0) -> Fields:
        """The first report that fits, from the position `since`."""
        return eventually(what, lambda: next(filter(fits, self.reports[since:]), None))

    def heartbeat(self, what: str, fits: Callable[[Fields], object], since: int = 0) -> Fields:
        found = self.report(what, lambda report: report.get("heartbeat") and fits(report["heartbeat"]), since)
        return found["heartbeat"]

    def mentions(self, kind: str, token: int) -> list[tuple[str, Fields]]:
        """Each sending of a claim or result, with whom it went to."""
        return [(sent["to"], item) for sent in self.reports for item in sent.get(kind, []) if item["token"] == token]

    def result(self, token: int) -> Fields:
        return eventually(f"the result of token {token}", lambda: self.mentions("results", token))[0][1]

    @property
    def worker_subject(self) -> str:
        first = self.report("the worker's first report", bool)
        return f"worker.{first['crew']}.{first['worker']:016x}"

    def publish(self, subject: str, message: bytes) -> None:
        self._wait(self._nats.publish(f"{self.namespace}.{subject}", message))

    def order(self, subject: str | None = None, **orders: object) -> None:
        self.publish(subject or self.worker_subject, encode({"replica": REPLICA, **orders}))

    def send_offer(self, runs: list[bytes], needs: object = None, subject: str | None = None) -> int:
        offer = next(self._offers)
        self.order(subject, offer={"id": offer, "needs": needs or {"handler": "act"}, "runs": runs})
        return offer

    def answers(self, offer: int) -> list[Fields]:
        return [answer for report in self.reports for answer in report.get("answers", []) if answer["offer"] == offer]

    def offer(
        self, count: int = 1, needs: object = None, subject: str | None = None
    ) -> tuple[list[Fields], str | None]:
        """Gives the claims, and why any run was declined."""
        runs = [os.urandom(16) for _ in range(count)]
        offer = self.send_offer(runs, needs, subject)
        answer = eventually("the answer to an offer", lambda: self.answers(offer))[0]
        claims = {claim["token"]: claim for report in self.reports for claim in report.get("claims", [])}
        return [claim for claim in claims.values() if claim["run"] in runs], answer.get("declined")

    def claim(self) -> tuple[int, str]:
        """Gives the token and the run id of a new claim."""
        [claim], _ = self.offer()
        return claim["token"], claim["run"].hex()

    def roll_call(self) -> Fields:
        """Gives a heartbeat that is later than all orders so far."""
        # A heartbeat may be on its way already, so an answered offer marks the place.
        offer = self.send_offer([os.urandom(16)], {"handler": "no-such-handler"})
        answered = self.report("an answer", lambda sent: offer in [it["offer"] for it in sent.get("answers", [])])
        self.order(roll_call=True)
        return self.heartbeat("a heartbeat", bool, since=self.reports.index(answered) + 1)

    async def _on_report(self, message: Msg) -> None:
        envelope = msgpack.unpackb(message.data)
        _, _, crew, to = message.subject.split(".")
        self.reports.append({**envelope["body"], "v": envelope["v"], "crew": crew, "to": to})

    async def _on_log(self, message: Msg) -> None:
        self.log_requests.append(message)
        if self.answers_logs:
            await message.respond(b"")

    def _wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(PATIENCE_SECONDS)
