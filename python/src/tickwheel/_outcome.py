"""How an attempt ends, as the fields of its result on the wire."""

import traceback

from ._secrets import Secrets
from ._values import Duration, boundary_before, seconds, to_json, to_utf8
from ._wire import Fields

_RESULT_KIB = 640
_ERROR_BYTES = 2048
_DEEPEST_JSON = 64
_LONGEST_DEFERRAL = 365 * 24 * 3600

CANCELLED: Fields = {"state": "cancelled", "error": "the scheduler stopped the attempt"}
TIMED_OUT: Fields = {"state": "timed_out", "error": "the attempt took longer than the job's timeout"}
SHUT_DOWN: Fields = {"state": "lost", "error": "the worker shut down before the attempt ended"}


class GiveUp(Exception):
    """Raise it to fail the run without retries."""


class RunAgainIn(Exception):
    """Raise it to run again after `delay`, of up to a year, without using a retry."""

    def __init__(self, delay: Duration) -> None:
        super().__init__(delay)
        self.seconds = seconds("the delay of RunAgainIn", delay)


def storable(what: str, value: object, limit_kib: int, secrets: Secrets) -> str:
    text = secrets.mask_json(to_json(what, value))
    if (size := len(text.encode())) > limit_kib * 1024:
        raise ValueError(f"{what} is {size} bytes, over the limit of {limit_kib} KiB; store it elsewhere")
    if text.count("[") + text.count("{") > _DEEPEST_JSON and _depth(value) > _DEEPEST_JSON:
        raise ValueError(f"{what} is nested deeper than {_DEEPEST_JSON} levels; flatten it")
    return text


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while containers := [item for item in level if isinstance(item, dict | list | tuple)]:
        depth += 1
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    return depth


def of_value(value: object, secrets: Secrets) -> Fields:
    if value is None:
        return {"state": "succeeded"}
    return {"state": "succeeded", "result": storable("the result", value, _RESULT_KIB, secrets)}


def of_error(error: BaseException, secrets: Secrets) -> Fields:
    if isinstance(error, RunAgainIn):
        return {"state": "deferred", "wait_ms": round(min(error.seconds, _LONGEST_DEFERRAL) * 1000)}
    # Unlike str(), this copes with an exception that cannot be printed.
    described = "".join(traceback.format_exception_only(error)).strip()
    for_good = isinstance(error, GiveUp)
    text = to_utf8(secrets.mask(described.partition(": ")[2] or described if for_good else described))
    return {"state": "failed", "error": text[: boundary_before(text, _ERROR_BYTES)].decode(), "for_good": for_good}
