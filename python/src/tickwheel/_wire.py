"""The messages and subjects of docs/protocol.md."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import msgpack
import xxhash

VERSION = 1
BATCH_BYTES = 512 * 1024
_LONGEST_CREW = 200

Fields = dict[str, Any]
T = TypeVar("T")


def crew(groups: Iterable[str]) -> str:
    joined = "+".join(sorted(groups))
    return joined if len(joined) <= _LONGEST_CREW else "+" + xxhash.xxh3_128_hexdigest(joined.encode())


def encode(body: object) -> bytes:
    return msgpack.packb({"v": VERSION, "body": body})


def batches(sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Groups items into messages. One that is larger than a batch goes alone."""
    batch: list[T] = []
    total = 0
    for item, size in sized:
        if batch and total + size > BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


def _checked(value: object, kind: type[T]) -> T:
    if type(value) is not kind:
        raise ValueError(f"found {type(value).__name__} in place of {kind.__name__}")
    return value


def _optional(fields: Fields, name: str, kind: type[T]) -> T | None:
    value = fields.get(name)
    return None if value is None else _checked(value, kind)


def _list(fields: Fields, name: str, kind: type[T]) -> list[T]:
    return [_checked(item, kind) for item in _optional(fields, name, list) or ()]


def _id(value: object) -> int:
    if (number := _checked(value, int)) < 0:
        raise ValueError("an id is negative")
    return number


def _handler(action: object) -> str | None:
    return _optional(action, "handler", str) if isinstance(action, dict) else None


class Offer:
    def __init__(self, fields: Fields) -> None:
        self.id = _id(fields.get("id"))
        self.handler = _handler(fields.get("needs"))
        self.runs = _list(fields, "runs", bytes)
        if any(len(run) != 16 for run in self.runs):
            raise ValueError("a run id is not 16 bytes")


class Grant:
    def __init__(self, fields: Fields) -> None:
        self.token = _id(fields.get("token"))
        self.start_by = _checked(fields.get("start_by"), int)
        self.attempt = _id(fields.get("attempt"))
        self.job = _checked(fields.get("job"), str)
        self.scheduled_at = _checked(fields.get("scheduled_at"), int)
        self.handler = _handler(fields.get("action"))
        self.params = _optional(fields, "params", str)
        self.key = _optional(fields, "key", str)
        self.timeout_ms = _optional(fields, "timeout_ms", int)
        self.state = _optional(fields, "state", str)
        self.parent = _optional(fields, "parent", bytes)
        self.traceparent = _optional(fields, "traceparent", str)
        task = _optional(fields, "task", dict) or {}
        self.whole_run = _optional(task, "run", bytes)
        self.step = _optional(task, "step", str)
        self.shard = _optional(task, "shard", int)
        self.shards = _optional(task, "shards", int)
        self.item = _optional(task, "item", str)
        self.inputs = _optional(task, "inputs", str)


@dataclass(frozen=True)
class Orders:
    replica: int
    offer: Offer | None
    grants: list[Grant]
    refused: list[int]
    confirmed: list[int]
    stop: list[int]
    roll_call: bool
    drain: bool


def decode_orders(message: bytes) -> Orders:
    """Raises ValueError unless all of the message can be read, so that none is carried out in part."""
    try:
        envelope = _checked(msgpack.unpackb(message), dict)
    except (TypeError, msgpack.UnpackException) as error:
        raise ValueError("it is not MessagePack") from error
    if envelope.get("v") != VERSION:
        raise ValueError(f"its version is not {VERSION}")
    body = _checked(envelope.get("body"), dict)
    offer = _optional(body, "offer", dict)
    return Orders(
        replica=_id(body.get("replica")),
        offer=None if offer is None else Offer(offer),
        grants=[Grant(grant) for grant in _list(body, "grants", dict)],
        refused=_list(body, "refused", int),
        confirmed=_list(body, "confirmed", int),
        stop=_list(body, "stop", int),
        roll_call=bool(_optional(body, "roll_call", bool)),
        drain=bool(_optional(body, "drain", bool)),
    )
