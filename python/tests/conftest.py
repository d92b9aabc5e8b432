import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from harness.dev import Dev
from harness.waiting import PATIENCE_SECONDS

from tickwheel import Worker

pytest_plugins = ["harness.plugin"]


@pytest.fixture
def dev_variables(dev: Dev, monkeypatch: pytest.MonkeyPatch) -> None:
    for name, value in dev.variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def serve(dev_variables: None) -> Iterator[Callable[..., None]]:
    """Serves a function as the handler `it`, with the given settings, until the test ends."""
    with ExitStack() as stack:

        def serve(handler: Callable[..., object], **settings: object) -> None:
            worker = Worker(drain_timeout=1, **settings)
            worker.handler("it")(handler)
            test_has_ended = threading.Event()
            thread = stack.enter_context(ThreadPoolExecutor(1))
            serving = thread.submit(asyncio.run, worker.serve(until=asyncio.to_thread(test_has_ended.wait)))
            stack.callback(serving.result, PATIENCE_SECONDS)
            stack.callback(test_has_ended.set)

        yield serve
