"""A worker as a program: its settings, its start and its end."""

import socket
import sys
from contextlib import closing
from pathlib import Path

import pytest
from harness.dev import Dev, attempt_states
from harness.nats_server import nats_server
from harness.process import Process
from harness.scripted import ScriptedScheduler

from tickwheel import Worker

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/python_worker.py"

STUCK_WORKER = """
import threading, tickwheel
worker = tickwheel.Worker(grace=0, drain_timeout=0)
worker.handler("stuck")(lambda *_: (print("start", flush=True), threading.Event().wait()))
worker.run()
"""

IMPATIENT_WORKER = """
import asyncio, tickwheel
worker = tickwheel.Worker()
worker.handler("it")(lambda *_: None)
asyncio.run(worker.serve(until=asyncio.sleep(0.05)))
"""


def test_the_example_runs_and_is_in_the_manual(dev: Dev) -> None:
    assert f"```python\n{EXAMPLE.read_text()}```" in (ROOT / "docs/python.md").read_text()
    with Process([sys.executable, str(EXAMPLE)], dev.variables) as worker:
        run = dev.run("greet", {"name": "Ada"})
        assert (run["result"], dev.log(run["id"])) == ("hello, Ada", f"INFO greeting Ada in run {run['id']}\n")
        assert dev.log_entries(dev.run("count", {"to": 2})["id"])[-1]["progress"] == {"done": 2, "total": 2}
        worker.signal()
        assert worker.wait() == 0


def test_a_stuck_thread_does_not_outlast_the_drain_timeout(dev: Dev) -> None:
    with Process([sys.executable, "-c", STUCK_WORKER], dev.variables) as worker:
        run = dev.trigger(dev.job(handler="stuck", on_lost="fail"))
        worker.wait_for_line("start")
        worker.signal()
        assert worker.wait() == 0
    assert attempt_states(dev.ended(run)) == ["lost"]


def test_it_can_stop_before_it_has_reached_nats() -> None:
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        variables = {"TICKWHEEL_NATS": f"nats://127.0.0.1:{closed.getsockname()[1]}"}
        with Process([sys.executable, "-c", IMPATIENT_WORKER], variables) as worker:
            assert worker.wait() == 0


def test_a_token_is_decoded_and_a_wrong_one_is_an_error(capfd: pytest.CaptureFixture[str]) -> None:
    with nats_server("--auth", "to!ken") as url:
        with Process([sys.executable, str(EXAMPLE)], {"TICKWHEEL_NATS": url.replace("//", "//wrong@")}) as worker:
            assert worker.wait() == 1
        assert "refused the login" in capfd.readouterr().err
        with closing(ScriptedScheduler(url.replace("//", "//to!ken@"))) as scheduler:
            variables = scheduler.variables | {"TICKWHEEL_NATS": url.replace("//", "//to%21ken@")}
            with Process([sys.executable, str(EXAMPLE)], variables):
                scheduler.heartbeat("the worker", bool)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"slots": 0}, "from 1 to 10000"),
        ({"groups": "billing"}, "give a list"),
        ({"groups": ["a.b"]}, "is not a name"),
        ({"grace": -1}, "grace is -1"),
        ({"nats": "http://localhost"}, "bad scheme"),
        ({"nats": "nats://localhost,nats://localhost:port"}, "URL 2 has a bad host or port"),
        ({"nats": "tls://localhost?ca=missing.pem"}, "which is no file"),
        ({"nats": f"tls://localhost?creds={__file__}"}, "lacks a user's JWT"),
    ],
)
def test_bad_settings_are_refused(settings: dict[str, object], error: str) -> None:
    with pytest.raises(ValueError, match=error):
        Worker(**settings)


def test_bad_handlers_are_refused() -> None:
    worker = Worker()
    with pytest.raises(TypeError, match=r"take \(context, params\)"):
        worker.handler("it")(lambda context: None)
    worker.handler("it")(lambda context, params: None)
    with pytest.raises(ValueError, match="registered twice"):
        worker.handler("it")(lambda context, params: None)
