"""The protocol's corners, against a scripted scheduler."""

import os

import msgpack
import pytest
from harness.process import Process
from harness.scripted import REPLICA, ScriptedScheduler, encode, grant
from harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("worker")


def all_starts(scheduler: ScriptedScheduler, worker: Process) -> list[str]:
    """Drains the worker, so that no start can be still to come."""
    scheduler.order(drain=True)
    known = list(range(scheduler.roll_call()["next_token"]))
    scheduler.order(refused=known, confirmed=known)
    assert worker.wait() == 0
    return [line for line in worker.lines if line.startswith("start ")]


def test_reports_describe_the_worker(scheduler: ScriptedScheduler) -> None:
    heartbeat = scheduler.roll_call()
    profile = heartbeat["profile"]
    assert (profile["name"], profile["groups"], profile["slots"]) == ("conformance", ["default"], 4)
    assert sorted(ability["handler"] for ability in profile["can_run"]) == ["act", "describe", "tell-secret"]
    assert [heartbeat[name] for name in ("draining", "gone", "claimed", "running", "finished")] == [0, 0, [], [], []]
    numbers = [report["seq"] for report in scheduler.reports]
    assert numbers == sorted(set(numbers)) and numbers[0] >= 1
    assert {(it["v"], it["crew"], it["free"]) for it in scheduler.reports} == {(1, "default", 4)}


def test_a_repeated_grant_starts_once(scheduler: ScriptedScheduler, worker: Process) -> None:
    token, run = scheduler.claim()
    granted = grant(token, {"await_cancel": True})
    scheduler.order(grants=[granted, granted])
    worker.wait_for_line("start")
    scheduler.order(grants=[granted], replica=7)
    scheduler.order(stop=[token])
    scheduler.result(token)
    scheduler.order(grants=[granted])
    scheduler.order(confirmed=[token])
    scheduler.order(grants=[granted])
    scheduler.claim()
    assert all_starts(scheduler, worker) == [f"start {run} 1"]


def test_a_late_grant_does_not_start_but_a_fresh_one_does(scheduler: ScriptedScheduler, worker: Process) -> None:
    token, run = scheduler.claim()
    eventually("the claim's repeat", lambda: len(scheduler.mentions("claims", token)) > 1)
    scheduler.order(grants=[grant(token, start_by=scheduler.reports[-1]["clock"] - 1)])
    assert scheduler.roll_call()["claimed"] == [token]
    scheduler.order(grants=[grant(token, attempt=2, start_by=scheduler.reports[-1]["clock"] + 20_000)])
    scheduler.result(token)
    scheduler.claim()
    assert all_starts(scheduler, worker) == [f"start {run} 2"]


def test_a_grant_without_a_claim_does_not_start(scheduler: ScriptedScheduler, worker: Process) -> None:
    refused, _ = scheduler.claim()
    scheduler.order(refused=[refused])
    scheduler.order(grants=[grant(refused), grant(refused + 1)])
    scheduler.claim()
    assert all_starts(scheduler, worker) == []


def test_claims_and_results_are_repeated_until_answered(scheduler: ScriptedScheduler) -> None:
    def expect_repeats(kind: str) -> None:
        eventually(f"repeats of {kind}", lambda: len(scheduler.mentions(kind, token)) >= 3)
        receivers, items = zip(*scheduler.mentions(kind, token)[:3], strict=True)
        assert receivers == (f"{REPLICA:016x}", "all", "all")
        assert items[0] == items[1] == items[2]

    token, _ = scheduler.claim()
    expect_repeats("claims")
    scheduler.order(grants=[grant(token)])
    expect_repeats("results")
    scheduler.order(confirmed=[token])
    assert scheduler.roll_call()["finished"] == []
    since = len(scheduler.reports)
    later, _ = scheduler.claim()
    eventually("a later claim's repeat", lambda: len(scheduler.mentions("claims", later)) > 1)
    sent = [item for it in scheduler.reports[since:] for item in it.get("claims", []) + it.get("results", [])]
    assert {item["token"] for item in sent} == {later}


def test_a_full_worker_declines_until_a_refusal_frees_a_slot(scheduler: ScriptedScheduler) -> None:
    claims, declined = scheduler.offer(5, subject="offer.default")
    tokens = [claim["token"] for claim in claims]
    assert (len(tokens), declined, tokens) == (4, "full", sorted(tokens))
    left = scheduler.report("it to leave the queue group", lambda it: not it["listening"] and not it["free"])
    unheard = scheduler.send_offer([os.urandom(16)], subject="offer.default")
    assert scheduler.offer() == ([], "full")

    scheduler.order(refused=tokens[:1])
    since = scheduler.reports.index(left)
    scheduler.report("word of room", lambda it: (it["to"], it["free"], it["listening"]) == ("all", 1, True), since)
    [claim], declined = scheduler.offer(subject="offer.default")
    assert claim["token"] > tokens[-1] and declined is None
    assert not scheduler.answers(unheard)


def test_what_it_cannot_run_is_declined(scheduler: ScriptedScheduler) -> None:
    for needs in ("shell", "http", {"handler": "other"}):
        assert scheduler.offer(needs=needs) == ([], "unable")


def test_a_roll_call_is_answered_with_all_that_is_open(scheduler: ScriptedScheduler) -> None:
    (claimed, _), (running, run), (finished, _) = (scheduler.claim() for _ in range(3))
    scheduler.order(grants=[grant(running, {"await_cancel": True}), grant(finished)])
    scheduler.result(finished)
    since = len(scheduler.reports)
    # Heartbeats and repeats also come unasked, but in all a test's patience not this many.
    for _ in range(100):
        position = len(scheduler.reports)
        scheduler.order("worker.all", roll_call=True)
        heartbeat = scheduler.heartbeat("a heartbeat", bool, position)
        scheduler.report("the claim", lambda report: report.get("claims"), position)
        scheduler.report("the result", lambda report: report.get("results"), position)
        assert scheduler.reports[-1]["clock"] - scheduler.reports[since]["clock"] < 20_000
    assert (heartbeat["claimed"], heartbeat["finished"]) == ([claimed], [finished])
    assert heartbeat["running"] == [{"run": bytes.fromhex(run), "token": running}]
    assert heartbeat["next_token"] > finished


def test_stop_ends_only_its_attempt(scheduler: ScriptedScheduler, worker: Process) -> None:
    (stopped, run), (spared, _) = scheduler.claim(), scheduler.claim()
    scheduler.order(grants=[grant(token, {"sleep_ms": 600_000}) for token in (stopped, spared)])
    worker.wait_for_line(f"start {run}")
    scheduler.order(stop=[stopped, 999], refused=[spared], confirmed=[spared])
    assert scheduler.result(stopped)["state"] == "cancelled"
    assert [attempt["token"] for attempt in scheduler.roll_call()["running"]] == [spared]


def test_a_blocking_handler_delays_no_heartbeat(scheduler: ScriptedScheduler, worker: Process) -> None:
    token, _ = scheduler.claim()
    scheduler.order(grants=[grant(token, {"block_ms": 600_000})])
    worker.wait_for_line("start")
    scheduler.order(stop=[token])
    scheduler.roll_call()
    unasked = scheduler.heartbeat("a heartbeat", bool, since=len(scheduler.reports))
    assert [attempt["token"] for attempt in unasked["running"]] == [token]
    assert scheduler.reports[-1]["free"] == 3


def test_large_results_are_split_over_reports(scheduler: ScriptedScheduler) -> None:
    tokens = [scheduler.claim()[0] for _ in range(4)]
    for token in tokens:
        scheduler.order(grants=[grant(token, {"result": "é" * 100_000 + "x" * 200_000})])
    for token in tokens:
        assert scheduler.result(token)["state"] == "succeeded"
    since = len(scheduler.reports)
    scheduler.order(roll_call=True)
    for token in tokens:
        scheduler.report(
            "a repeat", lambda it, token=token: token in [r["token"] for r in it.get("results", [])], since
        )


def test_a_log_is_repeated_until_answered_and_holds_no_result_back(scheduler: ScriptedScheduler) -> None:
    scheduler.answers_logs = False
    token, run = scheduler.claim()
    scheduler.order(grants=[grant(token, {"log": ["hello"]})])
    assert scheduler.result(token)["state"] == "succeeded"
    eventually("the log's repeat", lambda: len(scheduler.log_requests) > 1)
    first, second = scheduler.log_requests[:2]
    assert first.reply.startswith("_WORKERS.default.")
    assert first.data == second.data
    [chunk] = msgpack.unpackb(first.data)["body"]
    assert (chunk["run"].hex(), chunk["seq"]) == (run, 1)
    assert chunk["entry"]["output"] == [{"stream": "log", "text": "hello\n"}]


def test_garbage_is_dropped_and_unknown_fields_are_ignored(scheduler: ScriptedScheduler) -> None:
    token, _ = scheduler.claim()
    bad_bodies = [
        None,
        [1],
        {"replica": "one", "drain": True},
        {"replica": -1, "offer": {"id": 1, "needs": {"handler": "act"}, "runs": [bytes(16)]}},
        {"replica": 1, "offer": {"id": 1, "needs": {"handler": "act"}, "runs": [b"short"]}},
        {"replica": 1, "grants": [{"token": token}]},
        {"replica": 1, "grants": [grant(token, start_by="soon")]},
        {"replica": 1, "refused": [token], "stop": [[]]},
    ]
    drain = {"replica": 1, "drain": True}
    unreadable = [b"", b"\xc1", b"{}", b"\x91" * 5000, b"\xdd\xff\xff\xff\xff", b"\x81\x90\x01", encode(drain)[:-1]]
    for message in [*unreadable, encode(drain, version=2), *map(encode, bad_bodies)]:
        scheduler.publish(scheduler.worker_subject, message)
    heartbeat = scheduler.roll_call()
    assert (heartbeat["claimed"], heartbeat["draining"]) == ([token], False)
    scheduler.order(grants=[grant(token, {"result": 7}, novelty=[1])], novelty={"a": 1})
    assert scheduler.result(token)["result"] == "7"


def test_a_result_that_is_too_large_fails_the_attempt(scheduler: ScriptedScheduler) -> None:
    token, _ = scheduler.claim()
    scheduler.order(grants=[grant(token, {"result": "x" * 640 * 1024})])
    result = scheduler.result(token)
    assert (result["state"], result.get("result")) == ("failed", None)
