"""A private nats-server."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .process import Process
from .waiting import eventually


@contextmanager
def nats_server(*arguments: str, port: int = -1) -> Iterator[str]:
    """Gives its URL. It takes a free port unless it is given one."""
    program = shutil.which("nats-server", path=os.environ["PATH"] + ":/usr/sbin")
    assert program, "nats-server is not on the PATH; install it"
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "-a", "127.0.0.1", "-p", str(port), "--ports_file_dir", folder, "-l", f"{folder}/log"]
        with Process([*command, *arguments]):
            ports = eventually("nats-server", lambda: "".join(map(Path.read_text, Path(folder).glob("*.ports"))))
            yield json.loads(ports)["nats"][0]
