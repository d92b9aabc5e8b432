"""A child process whose output can be read while it runs."""

import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from .waiting import PATIENCE_SECONDS, eventually


class Process:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str] | None = None) -> None:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TICKWHEEL_")}
        self._child = subprocess.Popen(
            command, env=inherited | dict(variables or {}), stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        self.lines: list[str] = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def wait_for_line(self, start: str) -> str:
        return eventually(f"the line {start!r}", lambda: next((ln for ln in self.lines if ln.startswith(start)), None))

    def signal(self, number: int = signal.SIGTERM) -> None:
        self._child.send_signal(number)

    def wait(self) -> int:
        """Gives the exit status, after which `lines` is complete."""
        status = self._child.wait(PATIENCE_SECONDS)
        self._reader.join(PATIENCE_SECONDS)
        return status

    def kill(self) -> None:
        if self._child.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
        self.wait()

    def _read(self) -> None:
        with self._child.stdout as output:
            for line in output:
                self.lines.append(line.rstrip("\n"))
