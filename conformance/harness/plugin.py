"""The option `--tickwheel`, and the scheduler that it gives."""

from collections.abc import Iterator

import pytest

from .dev import Dev, running_dev


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--tickwheel", metavar="PATH", default="tickwheel", help="the tickwheel binary")


@pytest.fixture(scope="session")
def dev(pytestconfig: pytest.Config) -> Iterator[Dev]:
    with running_dev(pytestconfig.getoption("tickwheel")) as dev:
        yield dev
