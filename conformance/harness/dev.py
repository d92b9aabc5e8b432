"""The real scheduler, as `tickwheel dev`."""

import http.client
import itertools
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from .process import Process
from .waiting import PATIENCE_SECONDS, eventually

Json = Any


class Dev:
    def __init__(self, variables: dict[str, str]) -> None:
        self.variables = variables
        self._jobs = itertools.count()

    def api(self, method: str, path: str, body: Json = None, headers: dict[str, str] | None = None) -> Json:
        address = self.variables["TICKWHEEL_URL"].removeprefix("http://")
        headers = {"Authorization": f"Bearer {self.variables['TICKWHEEL_TOKEN']}", **(headers or {})}
        with closing(http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS)) as connection:
            connection.request(method, f"/api/v1/{path}", None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read()
        assert response.status < 300, f"{method} {path} gave {response.status}: {text}"
        return json.loads(text or "null")

    def job(self, **definition: Json) -> str:
        name = f"job-{next(self._jobs)}"
        self.api("PUT", f"jobs/{name}", definition)
        return name

    def trigger(self, job: str, params: Json = None) -> str:
        return self.api("POST", f"jobs/{job}/trigger", {} if params is None else {"params": params})["run"]

    def ended(self, run_id: str) -> Json:
        def look() -> Json:
            run = self.api("GET", f"runs/{run_id}")
            return run["state"] not in ("queued", "running") and run

        return eventually(f"the end of run {run_id}", look)

    def run(self, handler: str, params: Json = None, **definition: Json) -> Json:
        """Runs a new job to its end."""
        return self.ended(self.trigger(self.job(handler=handler, **definition), params))

    def log_entries(self, run_id: str) -> list[Json]:
        entries, query = [], ""
        while (page := self.api("GET", f"runs/{run_id}/logs{query}"))["entries"]:
            entries += page["entries"]
            query = f"?after={page['next']}"
        return entries

    def log(self, run_id: str) -> str:
        return "".join(piece["text"] for entry in self.log_entries(run_id) for piece in entry["output"])


@contextmanager
def running_dev(binary: str) -> Iterator[Dev]:
    with tempfile.TemporaryDirectory() as folder:
        command = [binary, "dev", "--dir", folder, "--listen", "127.0.0.1:0"]
        with Process(command, {"TICKWHEEL_LOG": "warn"}) as process:
            process.wait_for_line("tickwheel is ready")
            try:
                yield Dev(dict(re.findall(r"export (\w+)='(.*)'", Path(folder, "env").read_text())))
            finally:
                process.signal()
                process.wait()


def attempt_states(run: Json) -> list[str]:
    return [attempt["state"] for attempt in run["attempts"]]


def last_error(run: Json) -> str:
    return run["attempts"][-1]["error"]
