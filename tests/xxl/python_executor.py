"""An executor on pyxxl. Its arguments are the admin's address, its own port and the token."""

import asyncio
import sys
from pathlib import Path

from pyxxl import ExecutorConfig, PyxxlRunner
from pyxxl.ctx import g

admin, port, token = sys.argv[1:]
runner = PyxxlRunner(
    ExecutorConfig(
        xxl_admin_baseurl=f"{admin}/xxl-job-admin/api/",
        executor_app_name="shop",
        access_token=token,
        executor_listen_host="127.0.0.1",
        executor_listen_port=int(port),
        dotenv_try=False,
    )
)


def note(name: str, line: str) -> None:
    with Path(name).open("a") as file:
        file.write(f"{line}\n")


@runner.register(name="echo")
async def echo() -> str:
    run = g.xxl_run_data
    g.logger.info("echoing %s", run.executorParams)
    if run.executorParams == "fail":
        raise ValueError("failing as told")
    return f"{run.executorParams} {run.broadcastIndex}/{run.broadcastTotal} on {port}"


@runner.register(name="hold")
async def hold() -> str:
    """Waits for the file that its params name."""
    name = g.xxl_run_data.executorParams
    g.logger.info("waiting for %s", name)
    note("started", name)
    try:
        while not Path(name).exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        note("killed", name)
        raise
    return f"found {name}"


runner.run_executor()
