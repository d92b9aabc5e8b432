import asyncio
import logging

from tickwheel import Context, GiveUp, Worker

worker = Worker()


@worker.handler("greet")
def greet(context: Context, params: dict[str, str] | None) -> str:
    if not params:
        raise GiveUp("there is nobody to greet")
    logging.info("greeting %s in run %s", params["name"], context.run_id)
    return f"hello, {params['name']}"


@worker.handler("count")
async def count(context: Context, params: dict[str, int]) -> None:
    for done in range(params["to"]):
        await asyncio.sleep(0.1)
        context.progress(done + 1, params["to"])


if __name__ == "__main__":
    worker.run()
