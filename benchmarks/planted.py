"""How many planted bugs `aifn fuzz` finds by default, and how many sound tools it blames."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HEAD = """
import base64, datetime as dt, json, math, re, statistics, string, textwrap, uuid
from decimal import Decimal
from typing import Annotated, Literal
from urllib.parse import urlsplit
from pydantic import BaseModel, Field
import aifn

Count = Annotated[int, Field(ge=0, le=1000)]
Day = Annotated[dt.date, Field(ge=dt.date(2000, 1, 1), le=dt.date(2100, 1, 1))]
RATES = {("eur", "usd"): 1.1, ("usd", "eur"): 0.9, ("eur", "gbp"): 0.8, ("gbp", "eur"): 1.2}
Money = Literal["eur", "usd", "gbp"]
class Line(BaseModel):
    price: Count
    pack: Count | None = None
"""
# The parameters, a body with a bug, and the same body fixed.
TOOLS = [
    ("t: Count, d: Count | None = None", "t if d is None else t // d", "t // (d or 1)"),
    ("xs: list[Count]", "max(xs)", "max(xs, default=0)"),
    ("xs: list[Count]", "xs and statistics.stdev(xs)", "xs and statistics.pstdev(xs)"),
    ("xs: list[Count]", "xs[1:] and 1 / (max(xs) - min(xs))", "len(set(xs))"),
    ("s: str", "s and s.split()[0]", "s.split()[:1]"),
    ("s: str", "s.format()", "string.Template(s).safe_substitute()"),
    ("s: str", "bool(re.search(s, 'text'))", "bool(re.search(re.escape(s), 'text'))"),
    ("s: str", "len(s.encode('latin-1'))", "len(s.encode(errors='replace'))"),
    ("s: str", "int(s[:9]) if s.isdigit() else 0", "int(s[:9]) if s.isdecimal() else 0"),
    ("s: str", "dict([s.split('=')]) if '=' in s else {}", "s.partition('=')[0]"),
    ("s: str", """json.loads('"' + s + '"')""", "json.loads(json.dumps(s))"),
    ("s: str", "urlsplit(s).hostname", "s.partition('://')[0]"),
    ("s: str", "int(s[4:]) if s.startswith('ORD-') else 0", "s.removeprefix('ORD-')"),
    ("s: str", "(s + ' of %d') % 3", "f'{s} of 3'"),
    ("d: Day", "d.replace(year=d.year + 1)", "d + dt.timedelta(365)"),
    ("d: Day", "d.replace(day=1, month=d.month + 1)", "d.replace(day=1)"),
    ("d: Day", "d.replace(day=d.day + 1)", "d + dt.timedelta(1)"),
    ("d: Day", "'MTWTFS'[d.weekday()]", "'MTWTFSS'[d.weekday()]"),
    ("a: dt.datetime", "a > dt.datetime(2020, 1, 1, tzinfo=dt.UTC)", "a.year > 2019"),
    ("s: dt.timedelta", "60 / s.total_seconds()", "s.total_seconds()"),
    ("u: uuid.UUID", "math.log(u.int)", "u.hex"),
    ("b: bytes", "b.decode()", "b.hex()"),
    ("a: Money, b: Money", "1 if a == b else RATES[a, b]", "RATES.get((a, b), 1)"),
    ("p: Annotated[int, Field(ge=0, le=100)]", "'FDCBA'[p // 20]", "'FDCBA'[min(p // 20, 4)]"),
    ("p: Annotated[float, Field(ge=0, le=1)]", "1 / (1 - p)", "1 - p"),
    ("ls: list[Line]", "[l.price // l.pack for l in ls if l.pack is not None]", "len(ls)"),
    ("a: Count = 1, b: Count = 2", "1 / (a - b)", "a - b"),
    ("s: str, w: Count = 70", "textwrap.wrap(s, w)", "textwrap.wrap(s, w or 1)"),
    ("m: dict[str, Count]", "m and 1 / sum(m.values())", "sum(m.values())"),
    ("n: Count, fast: bool = False, cap: Count | None = None", "min(n, cap) if fast else n", "n"),
]  # fmt: skip


def fuzz(folder: Path, name: str, column: int) -> tuple[list[int], float]:
    """Give the numbers of the tools that have findings, and the seconds for each tool."""
    tools = (
        f"@aifn.tool(read_only=True)\ndef t{number}({tool[0]}): return {tool[column]}"
        for number, tool in enumerate(TOOLS)
    )
    (folder / f"{name}.py").write_text("\n".join([HEAD, *tools]))
    start = time.perf_counter()
    command = [sys.executable, "-m", "aifn", "fuzz", name, "--json"]
    run = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    rows = json.loads(run.stdout)["result"]
    assert len(rows) == len(TOOLS)
    found = [number for number, row in enumerate(rows) if row["findings"]]
    return found, (time.perf_counter() - start) / len(TOOLS)


def main() -> None:
    print("| Tools | With a finding | Time for each |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for label, name, column in (("with one bug each", "buggy", 1), ("fixed", "fixed", 2)):
            found, seconds = fuzz(Path(folder), name, column)
            print(f"| {len(TOOLS)}, {label} | {len(found)} | {seconds:.2f} s |")


if __name__ == "__main__":
    main()
