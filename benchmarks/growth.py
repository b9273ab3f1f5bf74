"""Each job at its usual size and at ten times that, in a process of its own."""

import asyncio
import datetime
import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pydantic

import aifn


class Row(pydantic.BaseModel):
    name: str
    due: datetime.date


def rows(megabytes):
    row = {"name": "x" * 65, "due": "2031-03-09"}  # 100 bytes, with its comma.
    return [dict(row) for _ in range(megabytes * 10_000)]


# Each of these prepares a job of some size, and gives the function that does it.
def read_megabytes(size):
    def count(rows: list[Row]) -> int:
        return len(rows)

    text = json.dumps({"rows": rows(size)})
    return lambda: asyncio.run(aifn.create(count).invoke_json(text))


def read_by_pydantic(size):
    text = json.dumps(rows(size))
    return lambda: pydantic.TypeAdapter(list[Row]).validate_json(text)


def write_megabytes(size):
    result, function = rows(size), aifn.create(lambda: result, name="rows")
    return lambda: asyncio.run(function.invoke_json("{}"))


def at_once(tool, count):
    async def calls():
        function = aifn.create(tool)
        await asyncio.gather(*(function.invoke({"seconds": 0.05}) for _ in range(count)))

    return lambda: asyncio.run(calls())


def async_at_once(count):
    async def nap(seconds: float) -> None:
        await asyncio.sleep(seconds)

    return at_once(nap, count)


def blocking_at_once(count):
    def nap(seconds: float) -> None:
        time.sleep(seconds)

    return at_once(nap, count)


def in_a_row(count):
    async def calls():
        async with aifn.Host.load() as host:
            (quote,) = host.functions("shop.quote")
            for number in range(count):
                await quote.invoke({"sku": "A1", "quantity": number % 99 + 1})

    return lambda: asyncio.run(calls())


JOBS = {
    read_megabytes: ("{} MB of arguments, as models with dates", 5),
    read_by_pydantic: ("The same {} MB through pydantic alone", 5),
    write_megabytes: ("{} MB of result, with no declared type", 5),
    async_at_once: ("{:,} async calls of 50 ms at once", 100),
    blocking_at_once: ("{:,} blocking calls of 50 ms at once", 100),
    in_a_row: ("{:,} calls of `shop.quote` in a row", 10_000),
}


def peak_mebibytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(prepare, size):
    aifn.Host.load(), aifn.create(len, name="warm").return_json_schema  # Imports do not grow.
    job = prepare(size)
    before, start = peak_mebibytes(), time.perf_counter()
    job()
    seconds, grown = time.perf_counter() - start, peak_mebibytes() - before
    left = f"{threading.active_count()} | {len(os.listdir('/dev/fd'))}"  # noqa: PTH208
    print(f"| {JOBS[prepare][0].format(size)} | {seconds:.3f} s | {grown:.0f} MiB | {left} |")


if sys.argv[1:]:
    measure(globals()[sys.argv[1]], int(sys.argv[2]))
else:
    print("| Job | Time | Added peak memory | Threads after | Open files after |")
    print("|---|---|---|---|---|", flush=True)
    for prepare, (_, usual) in JOBS.items():
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder:
                command = [sys.executable, Path(__file__).resolve(), prepare.__name__, str(size)]
                subprocess.run(command, cwd=folder, check=True)
