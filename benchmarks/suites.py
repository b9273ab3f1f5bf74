"""Suites of saved cases, each beside the least that the same work could take, in turns.

Words on the command line choose rows. Install aifn from a wheel, since pytest rewrites no module
of an editable package. `shell` has the ratio for one call from the shell.
"""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

ROUNDS = int(os.environ.get("ROUNDS", 5))
BIN = Path(sys.executable).parent
# The plugins of other packages would add the same time to both sides, and flatter the ratio.
OTHER_PLUGINS = metadata.entry_points(group="pytest11").names - {"aifn"}
PYTEST = [BIN / "pytest", "-q", *(f"-pno:{name}" for name in OTHER_PLUGINS)]
TOOLS = '''
import datetime, decimal, typing, pydantic

class Line(pydantic.BaseModel):
    sku: str
    quantity: int = pydantic.Field(gt=0)
    due: datetime.date | None = None

class Receipt(pydantic.BaseModel):
    total: decimal.Decimal
    lines: list[Line]

def order(lines: list[Line], speed: typing.Literal["slow", "fast"] = "slow") -> Receipt:
    """Price an order.

    Args:
        lines: What to buy.
    """
    return Receipt(total=sum(line.quantity for line in lines), lines=lines)
'''
ORDER = (
    "tool: orders.order, args: {lines: [{sku: A, quantity: $N, due: 2031-03-09}]}, "
    "contains: {total: $N}"
)
TEST = """
def test_$N():
    assert orders.order([orders.Line(sku="A", quantity=$N, due="2031-03-09")]).total == $N
"""
ADD = "tool: sums.add, args: {a: $N, b: 0}, returns: $N"
FIXTURE = "import pytest\n\n@pytest.fixture(autouse=True)\ndef guard():\n    yield\n"


def repeated(text, count):
    return "".join(text.replace("$N", str(n)) for n in range(1, count + 1))


def cases(case, count):
    return "version: 1\ncases:\n" + repeated(f"  - {{name: case $N, {case}}}\n", count)


FILES = {
    "orders/orders.py": TOOLS,
    "orders/conftest.py": FIXTURE,
    "orders/my.aifn.yaml": cases(ORDER, 2000),
    "orders/test_orders.py": "import orders\n" + repeated(TEST, 2000),
    "sums/sums.py": "def add(a: int, b: int) -> int:\n    return a + b\n",
    "sums/many.aifn.yaml": cases(ADD, 1000),
    "sums/one.aifn.yaml": cases(ADD, 1),
}
ROWS = {
    "2,000 cases with an autouse fixture, against the same calls in plain pytest": (
        "orders",
        [*PYTEST, "my.aifn.yaml"],
        [*PYTEST, "test_orders.py"],
    ),
    "One case under pytest with no rewritten modules kept, against `--assert=plain`": (
        "sums",
        [*PYTEST, "one.aifn.yaml"],
        [*PYTEST, "one.aifn.yaml", "--assert=plain"],
    ),
    "1,000 trivial cases, against one call": (
        "sums",
        [BIN / "aifn", "test", "many.aifn.yaml"],
        [BIN / "aifn", "invoke", "sums.add", "a=1", "b=0"],
    ),
}


def run(command, folder, bytecode):
    """Return a command's seconds and its seconds of CPU. As in CI, pytest has kept nothing."""
    for file in bytecode.rglob("*-pytest-*.pyc"):
        file.unlink()
    shutil.rmtree(folder / ".pytest_cache", ignore_errors=True)
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(bytecode)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu


with tempfile.TemporaryDirectory() as top:
    for name, text in FILES.items():
        Path(top, name).parent.mkdir(exist_ok=True)
        Path(top, name).write_text(text)
    print("| Work | Time | Against | Ratio | Ratio of CPU time |\n|---|---|---|---|---|")
    for label, (folder, *commands) in ROWS.items():
        if any(word in label for word in sys.argv[1:] or [""]):
            places = Path(top, folder), Path(top, "bytecode")
            # The first round compiles the bytecode, as an installer does, and is not counted.
            rounds = [[run(each, *places) for each in commands] for _ in range(ROUNDS + 1)][1:]
            times = [statistics.median(each[side][0] for each in rounds) for side in (0, 1)]
            ratios = [statistics.median(a[n] / b[n] for a, b in rounds) for n in (0, 1)]
            print("| {} | {:.2f} s | {:.2f} s | {:.2f} | {:.2f} |".format(label, *times, *ratios))
