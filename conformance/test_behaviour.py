"""What handlers can count on, against the real scheduler."""

from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise

import pytest
from harness.dev import Dev, attempt_states, last_error
from harness.process import Process
from harness.waiting import eventually

SECRET = 'first "line"\nsecond\\line'
KIB = 1024


@pytest.fixture(scope="module", autouse=True)
def worker(worker_command: list[str], dev: Dev) -> Iterator[Process]:
    with Process(worker_command, dev.variables | {"TICKWHEEL_SECRET_KEY": SECRET}) as worker:
        yield worker


def milliseconds(time: str) -> int:
    return round(datetime.fromisoformat(time.replace("Z", "+00:00")).timestamp() * 1000)


def test_the_context_describes_the_run(dev: Dev) -> None:
    job, params = dev.job(handler="describe"), {"text": "héllo 🙂", "list": [1, 2.5, None]}
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    run_id = dev.api("POST", f"jobs/{job}/trigger", {"params": params, "key": "ké y"}, {"traceparent": trace})["run"]
    run = dev.ended(run_id)
    assert run["result"] == {
        "params": params,
        "job": job,
        "run_id": run_id,
        "attempt": 1,
        "scheduled_at": milliseconds(run["scheduled_at"]),
        "key": "ké y",
        "worker": "conformance",
        "parent": None,
        "step": None,
        "shard": 0,
        "shards": 1,
        "item": None,
        "input": None,
        "state": None,
        "traceparent": trace,
    }
    assert dev.log_entries(run_id) == []


def test_a_chained_run_knows_its_parent_and_has_null_params(dev: Dev) -> None:
    child = dev.job(handler="describe")
    parent = dev.run("act", {}, on_success=child)
    [run] = eventually("the chained run", lambda: dev.api("GET", f"jobs/{child}/runs"))
    seen = dev.ended(run["id"])["result"]
    assert (seen["parent"], seen["params"]) == (parent["id"], None)


def test_steps_get_their_inputs(dev: Dev) -> None:
    job = dev.job(steps={"first": {"handler": "act"}, "last": {"handler": "describe", "after": ["first"]}})
    run = dev.ended(dev.trigger(job, {"result": {"n": 1}, "log": ["hello"]}))
    assert [run["result"][name] for name in ("run_id", "step", "input")] == [run["id"], "last", {"n": 1}]
    assert [entry["step"] for entry in dev.log_entries(run["id"])] == ["first"]


def test_a_map_gives_each_task_its_item(dev: Dev) -> None:
    job = dev.job(steps={"first": {"handler": "act"}, "each": {"handler": "describe", "map": "first"}})
    run = dev.ended(dev.trigger(job, {"result": ["a", {"b": 2}]}))
    assert [(seen["shard"], seen["shards"], seen["item"]) for seen in run["result"]] == [(0, 2, "a"), (1, 2, {"b": 2})]


def test_more_runs_than_slots_each_start_once(dev: Dev, worker: Process) -> None:
    job = dev.job(handler="act")
    runs = [dev.trigger(job, {"sleep_ms": 20}) for _ in range(30)]
    for run in runs:
        assert attempt_states(dev.ended(run)) == ["succeeded"]
        worker.wait_for_line(f"start {run}")
    assert [sum(run in line for line in worker.lines) for run in runs] == [1] * len(runs)


def test_a_failure_is_retried(dev: Dev) -> None:
    run = dev.run("act", {"fail": "no luck", "log": ["trying"]}, retries=1, backoff="10ms")
    assert attempt_states(run) == ["failed", "failed"]
    assert "no luck" in last_error(run)
    assert {entry["attempt"] for entry in dev.log_entries(run["id"])} == {1, 2}


def test_giving_up_is_not_retried(dev: Dev) -> None:
    run = dev.run("act", {"give_up": "card: stolen"}, retries=3, backoff="10ms")
    assert (attempt_states(run), last_error(run)) == (["failed"], "card: stolen")


def test_a_deferral_waits_and_uses_no_retry(dev: Dev) -> None:
    run = dev.run("act", {"again_in_ms": 200})
    assert attempt_states(run) == ["deferred", "succeeded"]
    first, second = (milliseconds(attempt["started_at"]) for attempt in run["attempts"])
    assert second - first >= 200


def test_params_that_do_not_fit_fail_the_attempt(dev: Dev) -> None:
    assert attempt_states(dev.run("act", {"sleep_ms": "long"})) == ["failed"]


def test_a_long_error_is_cut(dev: Dev) -> None:
    error = last_error(dev.run("act", {"fail": "€" * 5000}))
    assert "€" * 600 in error and len(error.encode()) <= 2 * KIB + 8


def test_state_is_saved_whatever_the_outcome(dev: Dev) -> None:
    job = dev.job(handler="act")
    assert dev.ended(dev.trigger(job, {"save": {"cursor": 7}, "fail": "later"}))["state"] == "failed"
    dev.ended(dev.trigger(job, {}))
    dev.api("PUT", f"jobs/{job}", {"handler": "describe"})
    assert dev.ended(dev.trigger(job))["result"]["state"] == {"cursor": 7}


def test_state_that_is_too_large_is_refused(dev: Dev) -> None:
    run = dev.run("act", {"save": "x" * 16 * KIB})
    assert (run["state"], dev.api("GET", f"jobs/{run['job']}").get("state")) == ("failed", None)


def test_log_and_progress_can_be_read_while_it_runs_and_it_can_be_cancelled(dev: Dev) -> None:
    run = dev.trigger(dev.job(handler="act"), {"log": ["one", "twö"], "progress": [3, 10], "await_cancel": True})
    eventually("progress", lambda: {"done": 3, "total": 10} in [entry["progress"] for entry in dev.log_entries(run)])
    dev.api("POST", f"runs/{run}/cancel")
    assert dev.ended(run)["state"] == "cancelled"
    assert dev.log(run) == "one\ntwö\ntold to stop\n"


def test_a_long_log_keeps_its_head_and_tail(dev: Dev) -> None:
    line = "€" * 333
    run = dev.trigger(dev.job(handler="act"), {"log": [line], "log_repeats": 3000, "await_cancel": True})
    # What is sent while the attempt runs must not cost the final tail any of its length.
    eventually("a part of the tail", lambda: any(entry["offset"] > 2_700_000 for entry in dev.log_entries(run)))
    dev.api("POST", f"runs/{run}/cancel")
    dev.ended(run)
    whole = f"{line}\n".encode() * 3000 + b"told to stop\n"
    spans = []
    for entry in dev.log_entries(run):
        text = "".join(piece["text"] for piece in entry["output"]).encode()
        spans.append((entry["offset"], entry["offset"] + len(text)))
        assert text == whole[slice(*spans[-1])]
    assert (spans[0][0], spans[-1][1]) == (0, len(whole))
    assert 500 * KIB <= sum(end - start for start, end in spans) <= 600 * KIB, spans
    assert sum(before[1] != after[0] for before, after in pairwise(spans)) == 1, spans


def test_a_timeout_stops_a_handler(dev: Dev) -> None:
    assert attempt_states(dev.run("act", {"sleep_ms": 600_000}, timeout="100ms")) == ["timed_out"]


def test_a_handler_that_watches_is_dropped_after_the_grace(dev: Dev) -> None:
    run = dev.run("act", {"await_cancel": True, "sleep_ms": 600_000}, timeout="300ms")
    [attempt] = run["attempts"]
    assert (attempt["state"], dev.log(run["id"])) == ("timed_out", "told to stop\n")
    assert milliseconds(attempt["finished_at"]) - milliseconds(attempt["started_at"]) >= 1000


def test_work_that_ends_unaware_of_its_timeout_is_not_repeated(dev: Dev) -> None:
    run = dev.run("act", {"block_ms": 500, "result": "charged"}, timeout="250ms", retries=1, backoff="10ms")
    assert (attempt_states(run), run["result"]) == (["succeeded"], "charged")


def test_a_secret_is_masked(dev: Dev) -> None:
    run = dev.run("tell-secret")
    assert (run["result"], dev.log(run["id"])) == ("***", "***\n")


def test_a_secret_is_masked_in_attempts_that_have_not_asked_for_it(dev: Dev) -> None:
    first_line, second_line = SECRET.splitlines()
    run = dev.run("act", {"log": [f"<{first_line}>"], "save": {"key": SECRET}, "fail": f"<{second_line}>"})
    assert dev.log(run["id"]).startswith("<***>\n") and "<***>" in last_error(run)
    assert dev.api("GET", f"jobs/{run['job']}")["state"] == {"key": "***"}
