import asyncio
import logging
import sys
import threading
import time
from collections.abc import Callable

import pytest
from harness.dev import Dev, attempt_states, last_error
from harness.waiting import PATIENCE_SECONDS, eventually

from tickwheel import Context, RunAgainIn

Serve = Callable[..., None]


class Unprintable(Exception):
    def __str__(self) -> str:
        raise RuntimeError


def throw(error: BaseException) -> None:
    raise error


def nested(depth: int) -> object:
    value: object = 1
    for _ in range(depth):
        value = [value]
    return value


MISTAKES = {
    "nan": (lambda _: float("nan"), "the result is not JSON"),
    "object": (lambda _: object(), "the result is not JSON"),
    "surrogate": (lambda _: "\udc80", "the result is not JSON"),
    "endless": (lambda _: nested(100_000), "the result is not JSON"),
    "deep": (lambda context: context.save_state(nested(65)), "deeper than 64 levels"),
    "large": (lambda _: "é" * 400_000, "over the limit of 640 KiB"),
    "coroutine": (lambda _: asyncio.sleep(0), "returned a coroutine"),
    "state": (lambda context: context.save_state(float("inf")), "the saved state is not JSON"),
    "progress": (lambda context: context.progress(0.5, 1), "give whole numbers"),
    "delay": (lambda _: throw(RunAgainIn(-1)), "of zero or more"),
    "secret": (lambda context: context.secret("NONE"), "TICKWHEEL_SECRET_NONE"),
    "error text": (lambda _: throw(OSError("bad \udc80")), "bad \ufffd"),
    "unprintable": (lambda _: throw(Unprintable()), "Unprintable"),
    "exit": (lambda _: sys.exit(3), "SystemExit: 3"),
    "cancelled": (lambda _: throw(asyncio.CancelledError()), "CancelledError"),
}


def sync_mistake(context: Context, name: str) -> object:
    return MISTAKES[name][0](context)


async def async_mistake(context: Context, name: str) -> object:
    return sync_mistake(context, name)


@pytest.mark.parametrize("handler", [sync_mistake, async_mistake])
def test_a_mistake_fails_its_attempt_and_frees_its_slot(dev: Dev, serve: Serve, handler: Callable[..., object]) -> None:
    serve(handler, slots=1)
    for name, (_, error) in MISTAKES.items():
        run = dev.run("it", name)
        assert (attempt_states(run), error in last_error(run)) == (["failed"], True), name


def test_extreme_json_is_recorded(dev: Dev, serve: Serve) -> None:
    values = {"deep": nested(64), "huge": 10**400, "nul": "\0"}

    def handler(context: Context, name: str) -> object:
        context.save_state(values[name])
        return values[name]

    serve(handler)
    for name, value in values.items():
        assert dev.run("it", name)["result"] == value, name


def test_sync_handlers_run_side_by_side(dev: Dev, serve: Serve) -> None:
    everyone = threading.Barrier(50, timeout=PATIENCE_SECONDS)
    serve(lambda context, _: everyone.wait())
    assert sorted(dev.run("it", shards=50)["result"]) == list(range(50))


def test_a_retry_waits_for_a_sync_handler_that_timed_out(dev: Dev, serve: Serve) -> None:
    told, release = threading.Event(), threading.Event()

    def handler(context: Context, _: object) -> None:
        if context.attempt == 1 and context.wait_cancelled():
            told.set()
            release.wait()
            raise TimeoutError

    serve(handler, grace=0)
    run = dev.trigger(dev.job(handler="it", timeout="500ms", retries=1, backoff="1ms"))
    assert told.wait(PATIENCE_SECONDS)
    eventually("a busy slot", lambda: any(worker["busy"] for worker in dev.api("GET", "workers")))
    assert attempt_states(dev.api("GET", f"runs/{run}")) == ["running"]
    release.set()
    assert attempt_states(dev.ended(run)) == ["timed_out", "succeeded"]


def test_a_sync_handler_that_never_hears_of_its_timeout_keeps_its_result(dev: Dev, serve: Serve) -> None:
    serve(lambda *_: time.sleep(0.5) or "charged")
    run = dev.run("it", timeout="250ms", retries=1, backoff="1ms")
    assert (attempt_states(run), run["result"]) == (["succeeded"], "charged")


@pytest.mark.parametrize("is_async", [False, True])
def test_logging_goes_to_its_own_attempt_and_to_the_program(
    dev: Dev, serve: Serve, caplog: pytest.LogCaptureFixture, is_async: bool
) -> None:
    caplog.set_level(logging.DEBUG, "billing")
    both = threading.Barrier(2, timeout=PATIENCE_SECONDS)

    def sync_handler(context: Context, name: str) -> None:
        both.wait()
        logging.getLogger("billing").info("charging %s", name)
        logging.getLogger("billing").debug("too fine")
        context.log(b"raw \xff")
        context.log("lone \udc80")

    async def async_handler(context: Context, name: str) -> None:
        await asyncio.to_thread(sync_handler, context, name)

    serve(async_handler if is_async else sync_handler)
    job = dev.job(handler="it")
    for name, run in [(name, dev.trigger(job, name)) for name in ("Ada", "Bob")]:
        dev.ended(run)
        assert dev.log(run) == f"INFO charging {name}\nraw \ufffd\nlone \ufffd\n"
        assert f"charging {name}" in caplog.messages


def test_a_long_running_log_stays_bounded(dev: Dev, serve: Serve) -> None:
    def handler(context: Context, _: object) -> None:
        for round_ in range(5):
            context.log("x" * 200_000 + f" round {round_}")
            context.progress(round_, 5)
            eventually("the round", lambda round_=round_: f"round {round_}" in dev.log(context.run_id))

    serve(handler)
    run = dev.run("it")
    assert run["state"] == "succeeded"
    assert 512 * 1024 <= len(dev.log(run["id"])) <= 528 * 1024
    assert [entry["progress"]["done"] for entry in dev.log_entries(run["id"]) if entry["progress"]] == [4]


def test_a_secret_is_masked_in_errors_tracebacks_and_state(dev: Dev, serve: Serve) -> None:
    def handler(context: Context, _: object) -> None:
        secret = context.secret("KEY")
        context.save_state({secret: [secret, int(secret.splitlines()[1]), 5]})
        raise ValueError(f"refused {secret.splitlines()[0]}")

    serve(handler, secrets={"KEY": 'pass"word\n123456'})
    run = dev.run("it")
    assert last_error(run) == "ValueError: refused ***"
    assert dev.log(run["id"]).startswith("Traceback") and dev.log(run["id"]).endswith("refused ***\n")
    assert "_runner.py" not in dev.log(run["id"])
    assert dev.api("GET", f"jobs/{run['job']}")["state"] == {"***": ["***", "***", 5]}


def test_a_worker_of_many_groups_is_heard(dev: Dev, serve: Serve) -> None:
    groups = [letter * 80 for letter in "cab"]
    serve(lambda context, _: "heard", groups=groups)
    assert dev.run("it", group=groups[0])["result"] == "heard"
