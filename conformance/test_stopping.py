"""Draining, and outlasting NATS, against a scripted scheduler."""

import signal
from contextlib import ExitStack, closing

import pytest
from harness.nats_server import nats_server
from harness.process import Process
from harness.scripted import ScriptedScheduler, grant


@pytest.mark.parametrize("cause", ["SIGTERM", "SIGINT", "order"])
def test_a_drain_ends_after_the_last_confirmation(scheduler: ScriptedScheduler, worker: Process, cause: str) -> None:
    (running, _), (claimed, _) = scheduler.claim(), scheduler.claim()
    scheduler.order(grants=[grant(running, {"await_cancel": True})])
    worker.wait_for_line("start")
    if cause == "order":
        scheduler.order(drain=True)
    else:
        worker.signal(signal.Signals[cause])
    scheduler.heartbeat("the drain", lambda heartbeat: heartbeat["draining"])
    assert scheduler.offer() == ([], "draining")
    assert (scheduler.reports[-1]["free"], scheduler.reports[-1]["listening"]) == (0, False)

    scheduler.order(grants=[grant(claimed)])
    assert scheduler.result(claimed)["state"] == "succeeded"
    scheduler.order(confirmed=[claimed], stop=[running])
    assert scheduler.result(running)["state"] == "cancelled"
    heartbeat = scheduler.roll_call()
    assert (heartbeat["finished"], heartbeat["gone"]) == ([running], False)

    scheduler.order(confirmed=[running])
    assert worker.wait() == 0
    scheduler.heartbeat("the farewell", lambda heartbeat: heartbeat["gone"])


def test_a_second_signal_loses_the_attempts(scheduler: ScriptedScheduler, worker: Process) -> None:
    (running, _), _ = scheduler.claim(), scheduler.claim()
    scheduler.order(grants=[grant(running, {"sleep_ms": 600_000})])
    worker.wait_for_line("start")
    worker.signal()
    scheduler.heartbeat("the drain", lambda heartbeat: heartbeat["draining"])
    worker.signal()
    assert scheduler.result(running)["state"] == "lost"
    scheduler.order(confirmed=[running])
    assert worker.wait() == 0


def test_an_attempt_outlasts_a_restart_of_nats(worker_command: list[str]) -> None:
    with ExitStack() as stack, ExitStack() as server:
        url = server.enter_context(nats_server())
        scheduler = server.enter_context(closing(ScriptedScheduler(url)))
        worker = stack.enter_context(Process(worker_command, scheduler.variables))
        scheduler.report("the worker to listen", lambda report: report["listening"])
        token, _ = scheduler.claim()
        scheduler.order(grants=[grant(token, {"await_cancel": True})])
        worker.wait_for_line("start")
        server.close()

        server.enter_context(nats_server(port=int(url.rpartition(":")[2])))
        scheduler = server.enter_context(closing(ScriptedScheduler(url, scheduler.namespace)))
        assert [attempt["token"] for attempt in scheduler.roll_call()["running"]] == [token]
        scheduler.order(stop=[token])
        assert scheduler.result(token)["state"] == "cancelled"
        assert len(scheduler.offer(subject="offer.default")[0]) == 1
