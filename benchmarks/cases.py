"""How long saved cases take, against one `aifn invoke`."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CASE = """\
  - name: case {0}
    tool: shop.quote
    args: {{sku: A1, quantity: {1}}}
    returns: {{unit_price: "1.00", discount: "0.00", total: "{1}.00"}}
"""


def seconds(*arguments: str) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        command = [sys.executable, "-m", "aifn", *arguments]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


with tempfile.TemporaryDirectory() as folder:
    for count in (1000, 10_000):
        cases = "".join(CASE.format(number, number % 99 + 1) for number in range(count))
        Path(folder, f"{count}.aifn.yaml").write_text(f"version: 1\ncases:\n{cases}")
    Path(folder, "tools.py").write_text("def add(a: int, b: int) -> int: return a + b")
    trivial = (
        f"  - {{tool: tools.add, args: {{a: {n}, b: 1}}, returns: {n + 1}}}\n" for n in range(1000)
    )
    Path(folder, "add.aifn.yaml").write_text(f"version: 1\ncases:\n{''.join(trivial)}")
    call = "invoke", "shop.quote", "sku=A1"
    rows = {
        "One `aifn invoke`": (one := seconds(*call)),
        "`aifn test` of 1,000 cases of `add`": seconds("test", "add.aifn.yaml"),
        "`aifn test` of 1,000 cases": seconds("test", "1000.aifn.yaml"),
        "`aifn test` of 10,000 cases": seconds("test", "10000.aifn.yaml"),
        "`--save` into a file of 10,000": seconds(*call, "--save", "10000.aifn.yaml"),
    }
    print("| Work | Time | Times one call |\n|---|---|---|")
    for label, taken in rows.items():
        print(f"| {label} | {taken:.2f} s | {taken / one:.1f} |")
