"""Triggers, runs and timers, through the HTTP API."""

import asyncio
import http.client
import json
import os
from collections.abc import Callable, Coroutine
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from math import ceil
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar
from urllib.parse import quote, urlsplit

from ._values import Duration, checked_name, seconds, to_json

P = ParamSpec("P")
T = TypeVar("T")


class ApiError(Exception):
    """The scheduler refused a request. `status` is that of HTTP, or None if there was no answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Unconfirmed(ApiError):
    """The request may or may not have been carried out. A trigger with a key is safe to repeat."""


@dataclass(frozen=True)
class Triggered:
    run: str
    repeated: bool


@dataclass(frozen=True)
class TimerAnswer:
    outcome: Literal["created", "moved", "exists", "cancelled", "unknown", "already_fired"]
    run: str | None


@dataclass(frozen=True)
class Run:
    id: str
    state: Literal["queued", "running", "succeeded", "failed", "cancelled", "skipped", "missed"]
    result: Any
    reason: str | None


@dataclass(frozen=True)
class Timer:
    state: Literal["pending", "fired"]
    at: datetime
    params: Any
    run: str | None


def _job_path(job: str) -> str:
    return f"jobs/{checked_name('the job', job)}"


def _timer_path(job: str, key: str) -> str:
    if not isinstance(key, str):
        raise TypeError(f"the timer key {key!r} is not text; pass str(key)")
    if not key:
        raise ValueError(f"a timer of {job} has an empty key; give it one")
    return f"{_job_path(job)}/timers/{quote(key, safe='')}"


class Client:
    """Threads may share it. It repeats no request by itself."""

    def __init__(self, url: str | None = None, token: str | None = None, *, timeout: Duration = 30) -> None:
        self._url = urlsplit(url or os.environ.get("TICKWHEEL_URL") or "http://127.0.0.1:8470")
        if self._url.scheme not in ("http", "https") or not self._url.hostname or self._url.username:
            raise ValueError("the API's URL is not of the form http://HOST:PORT or https://HOST:PORT; correct it")
        self._token = (token or os.environ.get("TICKWHEEL_TOKEN", "")).strip()
        if not self._token:
            raise ValueError("the client has no token; pass `token` or set TICKWHEEL_TOKEN")
        self._timeout = seconds("timeout", timeout)

    def trigger(
        self, job: str, params: object = None, *, key: str | None = None, traceparent: str | None = None
    ) -> Triggered:
        """Runs a job now, with its own params if `params` is None. A repeated key gives the first run."""
        headers = {"traceparent": traceparent} if traceparent else {}
        answer = self._request("POST", f"{_job_path(job)}/trigger", {"params": params, "key": key}, headers)
        return Triggered(answer["run"], answer["repeated"])

    def run(self, run_id: str) -> Run:
        """Reads a run as it is now."""
        if not isinstance(run_id, str) or not run_id:
            raise TypeError(f"{run_id!r} is not a run's id; give the `run` of a trigger, or of a timer that has fired")
        answer = self._request("GET", f"runs/{quote(run_id, safe='')}?tasks=false", {}, {})
        return Run(answer["id"], answer["state"], answer.get("result"), answer.get("reason"))

    def timer(self, job: str, key: str) -> Timer:
        """Reads a timer that is pending or has fired."""
        answer = self._request("GET", _timer_path(job, key), {}, {})
        at = datetime.fromisoformat(answer["at"].replace("Z", "+00:00"))
        return Timer(answer["state"], at, answer.get("params"), answer.get("run"))

    def set_timer(
        self,
        job: str,
        key: str,
        *,
        at: datetime | None = None,
        delay: Duration | None = None,
        params: object = None,
        if_absent: bool = False,
    ) -> TimerAnswer:
        """Sets or moves a timer. `at` needs a zone."""
        if at is not None and delay is None:
            if not isinstance(at, datetime):
                raise TypeError(f"`at` is {at!r}; give a datetime with a zone")
            # Without one it could be this host's time, as from now(), or UTC, as from utcnow(), or the job's.
            if at.utcoffset() is None:
                raise ValueError(f"`at` is {at}, with no zone; give it a tzinfo, or call astimezone() for this host's")
            when = {"at": at.isoformat()}
        elif delay is not None and at is None:
            when = {"in": f"{ceil(seconds('delay', delay) * 1000)}ms"}
        else:
            raise ValueError(f"the timer {key!r} needs one time; give either `at` or `delay`")
        return self._change_timer("PUT", job, key, {**when, "params": params, "if_absent": if_absent})

    def cancel_timer(self, job: str, key: str) -> TimerAnswer:
        return self._change_timer("DELETE", job, key, {})

    def _change_timer(self, method: str, job: str, key: str, fields: dict[str, object]) -> TimerAnswer:
        answer = self._request(method, _timer_path(job, key), fields, {})
        return TimerAnswer(answer["outcome"], answer.get("run"))

    def _request(self, method: str, rest: str, fields: dict[str, object], headers: dict[str, str]) -> Any:
        path = f"{self._url.path.rstrip('/')}/api/v1/{rest}"
        given = {name: value for name, value in fields.items() if value is not None}
        body = to_json("`params` or the key", given).encode() if fields else None
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json", **headers}
        connect = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
        place = f"{method} {self._url.netloc}{path}"
        try:
            with closing(connect(self._url.netloc, timeout=self._timeout)) as connection:
                connection.request(method, path, body, headers)
                response = connection.getresponse()
                status, text = response.status, response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise Unconfirmed(f"{place} got no answer: {error}; check the URL and `tickwheel status`") from error
        try:
            answer = dict(json.loads(text))
        except (TypeError, ValueError):
            answer = {"detail": f"the answer is not the API's ({text[:200]!r}); check the URL"}
        if status >= 300 or "detail" in answer:
            kind = ApiError if 300 <= status < 500 else Unconfirmed
            raise kind(f"{place} gave {status}: {answer.get('detail', text[:200])}", status)
        return answer


def _on_thread(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(method, self._client, *args, **kwargs)

    call.__doc__ = method.__doc__
    return call


class AsyncClient:
    """A Client whose methods are awaited."""

    def __init__(self, url: str | None = None, token: str | None = None, *, timeout: Duration = 30) -> None:
        self._client = Client(url, token, timeout=timeout)

    trigger = _on_thread(Client.trigger)
    run = _on_thread(Client.run)
    timer = _on_thread(Client.timer)
    set_timer = _on_thread(Client.set_timer)
    cancel_timer = _on_thread(Client.cancel_timer)
