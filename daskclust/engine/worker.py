"""A worker of the embedded cluster. It reads its scheduler's address from standard input."""

import asyncio
import logging
import os
import sys
import threading

import dask
import distributed

from daskclust.engine.allocator import keep_freed_memory
from daskclust.engine.local import CONFIG


def _end_with_driver() -> None:
    sys.stdin.read()  # returns when the driver ends, however that happens
    os._exit(0)


async def _serve(address: str, folder: str) -> None:
    async with distributed.Worker(
        address,
        nthreads=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        dashboard=False,
        memory_limit=0,
        local_directory=folder,
    ) as worker:
        await worker.finished()


if __name__ == "__main__":
    keep_freed_memory()
    logging.disable(logging.CRITICAL)  # errors reach the driver with their tasks
    dask.config.set(CONFIG | {"distributed.worker.http.routes": []})
    scheduler = sys.stdin.readline().strip()
    threading.Thread(target=_end_with_driver, daemon=True).start()
    asyncio.run(_serve(scheduler, sys.argv[1]))
