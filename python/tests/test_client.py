import asyncio
import socket
from datetime import datetime, timedelta, timezone

import pytest
from harness.dev import Dev
from harness.waiting import eventually

from tickwheel import ApiError, AsyncClient, Client, Run, Timer, TimerAnswer, Triggered, Unconfirmed

pytestmark = pytest.mark.usefixtures("dev_variables")


def test_a_repeated_key_gives_the_first_run(dev: Dev) -> None:
    job = dev.job(shell="true", params={"own": True})
    first = Client().trigger(job, {"n": 1}, key="order-1")
    assert not first.repeated
    assert Client().trigger(job, {"n": 2}, key="order-1") == Triggered(first.run, repeated=True)
    assert dev.ended(first.run)["params"] == {"n": 1}


def test_a_timer_is_set_moved_and_cancelled(dev: Dev) -> None:
    client, job, key = Client(), dev.job(shell="true"), "order/1 é?#%"
    assert client.set_timer(job, key, delay=timedelta(hours=1), params=[1]).outcome == "created"
    assert (
        client.set_timer(job, key, at=datetime(2099, 3, 1, 9, tzinfo=timezone(timedelta(hours=2)))).outcome == "moved"
    )
    assert client.set_timer(job, key, delay=1, if_absent=True).outcome == "exists"
    timer = dev.api("GET", f"jobs/{job}/timers/order%2F1%20%C3%A9%3F%23%25")
    assert (timer["key"], timer["at"][:19], timer["params"]) == (key, "2099-03-01T07:00:00", [1])
    assert client.timer(job, key) == Timer("pending", datetime(2099, 3, 1, 7, tzinfo=timezone.utc), [1], None)
    assert [client.cancel_timer(job, key).outcome for _ in range(2)] == ["cancelled", "unknown"]
    with pytest.raises(ApiError, match="has no timer"):
        client.timer(job, key)


def test_a_run_is_read_with_the_reason_of_its_failure(dev: Dev) -> None:
    run = Client().trigger(dev.job(shell="exit 3")).run
    reason = dev.ended(run)["reason"]
    assert "3" in reason
    assert Client().run(run) == Run(run, "failed", None, reason)


def test_the_async_client_learns_that_a_timer_has_fired(dev: Dev) -> None:
    client, job = AsyncClient(), dev.job(shell="true")
    asyncio.run(client.set_timer(job, "now", delay=0))
    [run] = eventually("the timer's run", lambda: dev.api("GET", f"jobs/{job}/runs"))
    assert asyncio.run(client.cancel_timer(job, "now")) == TimerAnswer("already_fired", run["id"])
    assert asyncio.run(client.timer(job, "now")).run == run["id"]
    assert dev.ended(asyncio.run(client.trigger(job)).run)["state"] == "succeeded"


def test_a_refusal_gives_the_schedulers_reason() -> None:
    with pytest.raises(ApiError, match="no job is named nope") as refusal:
        Client().trigger("nope")
    assert (type(refusal.value), refusal.value.status) == (ApiError, 404)


def test_silence_is_unconfirmed() -> None:
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Unconfirmed, match="no answer"):
        Client(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05).trigger("job")


def test_bad_arguments_are_refused() -> None:
    with pytest.raises(ValueError, match="either `at` or `delay`"):
        Client().set_timer("job", "key")
    with pytest.raises(ValueError, match="is not JSON"):
        Client().trigger("job", float("nan"))
    with pytest.raises(ValueError, match="is not a name"):
        Client().trigger("a/b")
    with pytest.raises(ValueError, match="with no zone"):
        Client().set_timer("job", "key", at=datetime(2099, 1, 1))
    with pytest.raises(TypeError, match="give a datetime"):
        Client().set_timer("job", "key", at="2099-01-01T00:00:00Z")
    with pytest.raises(TypeError, match="is not a run's id"):
        Client().run(None)
    with pytest.raises(TypeError, match="is not text"):
        Client().cancel_timer("job", 1001)
