import shlex
from collections.abc import Iterator
from contextlib import closing

import pytest
from harness.nats_server import nats_server
from harness.process import Process
from harness.scripted import ScriptedScheduler

pytest_plugins = ["harness.plugin"]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--worker", metavar="COMMAND", help="the command that starts the conformance worker")


@pytest.fixture(scope="session")
def worker_command(pytestconfig: pytest.Config) -> list[str]:
    command = pytestconfig.getoption("worker")
    if not command:
        pytest.exit("no worker to test; give the command that starts it as --worker=COMMAND", returncode=4)
    return shlex.split(command)


@pytest.fixture(scope="session")
def nats_url() -> Iterator[str]:
    with nats_server() as url:
        yield url


@pytest.fixture
def scheduler(nats_url: str) -> Iterator[ScriptedScheduler]:
    with closing(ScriptedScheduler(nats_url)) as scheduler:
        yield scheduler


@pytest.fixture
def worker(worker_command: list[str], scheduler: ScriptedScheduler) -> Iterator[Process]:
    """A new worker, which hears only the scripted scheduler."""
    with Process(worker_command, scheduler.variables) as worker:
        scheduler.report("the worker to listen", lambda report: report["listening"])
        yield worker
