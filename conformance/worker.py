"""The worker that the conformance suite drives, on the Python library."""

import asyncio
import os
import time
from collections.abc import Callable
from typing import Any

from tickwheel import Context, GiveUp, RunAgainIn, Worker

worker = Worker(name="conformance", slots=4, grace=1)


def or_none(look_up: Callable[[], object]) -> object:
    try:
        return look_up()
    except LookupError:
        return None


@worker.handler("describe")
def describe(context: Context, params: object) -> dict[str, object]:
    plain = ("job", "run_id", "attempt", "key", "worker", "parent", "step", "shard", "shards", "traceparent")
    return {name: getattr(context, name) for name in plain} | {
        "params": params,
        "scheduled_at": round(context.scheduled_at.timestamp() * 1000),
        "item": or_none(context.item),
        "input": or_none(lambda: context.input("first")),
        "state": context.state(),
    }


@worker.handler("act")
async def act(context: Context, script: dict[str, Any]) -> object:
    os.write(1, f"start {context.run_id} {context.attempt}\n".encode())
    for line in script.get("log", []) * script.get("log_repeats", 1):
        context.log(line)
    if "progress" in script:
        context.progress(*script["progress"])
    if "save" in script:
        context.save_state(script["save"])
    if script.get("await_cancel"):
        await context.cancelled()
        context.log("told to stop")
    if "sleep_ms" in script:
        await asyncio.sleep(script["sleep_ms"] / 1000)
    time.sleep(script.get("block_ms", 0) / 1000)
    if "fail" in script:
        raise RuntimeError(script["fail"])
    if "give_up" in script:
        raise GiveUp(script["give_up"])
    if "again_in_ms" in script and context.attempt == 1:
        raise RunAgainIn(script["again_in_ms"] / 1000)
    return script.get("result")


@worker.handler("tell-secret")
def tell_secret(context: Context, _: object) -> str:
    secret = context.secret("KEY")
    context.log(secret)
    return secret


if __name__ == "__main__":
    worker.run()
