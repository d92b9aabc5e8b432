"""Measures how many no-op runs a second one worker process carries, on a private `tickwheel dev`.

After scripts/test-python:

    PYTHONPATH=conformance target/python/bin/python python/benchmark.py target/release/tickwheel
"""

import argparse
import asyncio
import json
import logging
import time

from harness.dev import Dev, running_dev

from tickwheel import Context, Worker

TIMERS_PER_REQUEST = 10_000


def sync_no_op(context: Context, params: object) -> None:
    pass


async def async_no_op(context: Context, params: object) -> None:
    pass


def work_off_backlog(dev: Dev, handler: str, runs: int) -> None:
    """Times from the resume of a job with due timers until all its runs are recorded as succeeded."""
    job = dev.job(handler=handler)
    dev.api("POST", f"jobs/{job}/pause", {})
    for first in range(0, runs, TIMERS_PER_REQUEST):
        keys = range(first, min(runs, first + TIMERS_PER_REQUEST))
        dev.api("POST", f"jobs/{job}/timers", [{"key": str(key), "in": "1ms"} for key in keys])
    start, cpu_start = time.monotonic(), time.process_time()
    dev.api("POST", f"jobs/{job}/resume", {})
    while (totals := dev.api("GET", f"jobs/{job}")["totals"])["succeeded"] < runs:
        if totals["failed"]:
            raise RuntimeError(f"{totals['failed']} runs of the {handler} handler failed")
        time.sleep(0.05)
    speed, cpu = runs / (time.monotonic() - start), (time.process_time() - cpu_start) / runs
    print(json.dumps({"handler": handler, "runs_per_second": round(speed), "worker_cpu_us_per_run": round(cpu * 1e6)}))


def measure(dev: Dev, runs: int) -> None:
    for handler in ("async", "sync"):
        work_off_backlog(dev, handler, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tickwheel", help="a release build of tickwheel")
    parser.add_argument("--runs", type=int, default=100_000, help="how many runs each kind of handler gets")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    with running_dev(arguments.tickwheel) as dev:
        worker = Worker(dev.variables["TICKWHEEL_NATS"], namespace=dev.variables["TICKWHEEL_NAMESPACE"])
        worker.handler("async")(async_no_op)
        worker.handler("sync")(sync_no_op)
        asyncio.run(worker.serve(until=asyncio.to_thread(measure, dev, arguments.runs)))


if __name__ == "__main__":
    main()
