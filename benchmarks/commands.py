"""Each command from a cold start, on a small input, a large one and one ten times as large.

Words on the command line choose the rows that have one of them in their label.
"""

import http.server
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pexpect

ROUNDS = int(os.environ.get("ROUNDS", 3))
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
}
MODELS = """
import datetime, decimal, typing, aifn, pydantic

class Line(pydantic.BaseModel):
    sku: str
    quantity: int = pydantic.Field(gt=0)
    due: datetime.date | None = None

class Receipt(pydantic.BaseModel):
    total: decimal.Decimal
    lines: list[Line]

def count(lines: list[Line]) -> int:
    return len(lines)

def report(size: int) -> list[Line]:
    return [Line(sku="x" * 50, quantity=n + 1, due="2031-03-09") for n in range(size)]
"""
TOOL = '''
@aifn.tool(read_only=True)
def order_{}(lines: list[Line], speed: typing.Literal["slow", "fast"] = "slow") -> Receipt:
    """Price an order.

    Args:
        lines: What to buy.
    """
    return Receipt(total=sum(line.quantity for line in lines), lines=lines)
'''
RATES = """
import httpx
client = httpx.Client(base_url="http://127.0.0.1:{}")

def fetch(first: int, count: int) -> int:
    return sum(client.get(f"/rates/{{first + n}}").is_success for n in range(count))
"""
CASE = """\
  - name: an order of {0}
    tool: orders.order_0
    args: {{lines: [{{sku: A{0}, quantity: {0}, due: 2031-03-09}}]}}
    contains: {{total: {1}}}
"""


def write_tools(count):
    Path("orders.py").write_text(MODELS + "".join(map(TOOL.format, range(count))))


def write_contract(count):
    write_tools(count)
    run("aifn snapshot orders -o contract.json")
    Path("orders.py").write_text(Path("orders.py").read_text().replace('"fast"', '"fast", "now"'))


def write_case_for_each_tool(count):
    write_tools(count)
    cases = (CASE.format(1, 1).replace("order_0", f"order_{n}") for n in range(count))
    Path("my.aifn.yaml").write_text(f"version: 1\ncases:\n{''.join(cases)}")


def write_cases(count, error=0):
    write_tools(1)
    cases = (CASE.format(n, n + error) for n in range(1, count + 1))
    Path("my.aifn.yaml").write_text(f"version: 1\ncases:\n{''.join(cases)}")


def write_stale_cases(count):
    write_cases(count, error=1)


def write_cases_with_a_fixture(count):
    write_cases(count)
    Path("conftest.py").write_text("import pytest\n@pytest.fixture\ndef speed(): return 'fast'")
    cases = Path("my.aifn.yaml")
    cases.write_text(
        cases.read_text().replace("    args:", "    bind: {speed: !fixture speed}\n    args:")
    )


def write_plain_tests(count):
    write_tools(1)
    test = (
        "def test_{0}(): assert orders.order_0([orders.Line(sku='A', quantity={0})]).total == {0}\n"
    )
    Path("test_it.py").write_text(
        "import orders\n" + "".join(map(test.format, range(1, count + 1)))
    )


def write_test(_):
    Path("test_one.py").write_text("def test_one(): pass")


def write_arguments(lines):
    write_tools(1)
    line = {"sku": "x" * 50, "quantity": 3, "due": "2031-03-09"}  # 100 bytes of JSON.
    Path("args.json").write_text(json.dumps({"lines": [line] * lines}))


def write_repository(files):
    write_tools(1)
    Path("pyproject.toml").write_text('[project]\nname = "orders"\n')
    for number in range(files):
        folder = Path("app", str(number // 100))
        folder.mkdir(parents=True, exist_ok=True)
        suffix = ("py", "ts", "md", "json")[number % 4]
        Path(folder, f"part_{number}.{suffix}").write_text(f"value = {number}\n" * 100)


def write_server(count):
    tools = "".join(map(TOOL.format, range(count)))
    tools = tools.replace("aifn.tool(read_only=True)", "server.tool()")
    start = "from mcp.server.mcpserver import MCPServer\nserver = MCPServer('orders')\n"
    Path("server.py").write_text(f"{start}{MODELS}{tools}server.run()")
    Path("aifn.toml").write_text('[mcp.orders]\ncommand = "python"\nargs = ["server.py"]')


class Rates(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"path": self.path, "rates": [1.5] * 50}).encode())

    def log_message(self, *_):
        pass


def write_cassette(requests, cases=1):
    server = http.server.HTTPServer(("127.0.0.1", 0), Rates)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    Path("rates.py").write_text(RATES.format(server.server_port))
    case = "  - {{name: n{0}, http: tape.yaml, tool: rates.fetch, args: {1}, returns: {2}}}\n"
    rows = (case.format(n, {"first": n, "count": requests}, requests) for n in range(cases))
    Path("my.aifn.yaml").write_text(f"version: 1\ncases:\n{''.join(rows)}")
    run("aifn test --record")


CALL = "aifn invoke orders.order_0 lines:=[]"
TABLES = {
    (("Command", "Time"), (1,)): [
        ("`aifn --help`", write_tools, "aifn --help"),
        ("`aifn invoke --help`", write_tools, "aifn invoke --help"),
        ("`aifn --version`", write_tools, "aifn --version"),
        ("`aifn plugins`", write_tools, "aifn plugins"),
        ("`aifn fuzz` of one tool", write_tools, "aifn fuzz orders"),
        ("`aifn generate` for one tool", write_tools, "aifn generate orders -o new.aifn.yaml"),
        ("`pytest` of one test, with the plugin", write_test, "pytest -q"),
        ("The same, without it", write_test, "pytest -q -p no:aifn"),
    ],
    (("Command", "1 tool", "100 tools", "1,000 tools"), (1, 100, 1000)): [
        ("`invoke` one of them", write_tools, CALL),
        ("`repl`, to its first prompt", write_tools, "aifn repl orders"),
        ("`list`", write_tools, "aifn list orders"),
        ("`schema`", write_tools, "aifn schema orders"),
        ("`check`, all dialects", write_tools, "aifn check orders"),
        ("`tokens`", write_tools, "aifn tokens orders"),
        ("`snapshot`", write_tools, "aifn snapshot orders"),
        ("`diff`, every tool changed", write_contract, "aifn diff contract.json"),
        ("`test`, a case for each", write_case_for_each_tool, "aifn test"),
    ],
    (("Command", "1 case", "1,000 cases", "10,000 cases"), (1, 1000, 10_000)): [
        ("`aifn test`", write_cases, "aifn test"),
        ("`aifn test --update`, all stale", write_stale_cases, "aifn test --update"),
        ("`invoke --save` into that file", write_cases, f"{CALL} --save my.aifn.yaml"),
        ("`pytest` of the cases", write_cases, "pytest -q"),
        ("`aifn test`, each with a fixture", write_cases_with_a_fixture, "aifn test"),
        ("For comparison, plain pytest tests", write_plain_tests, "pytest -q"),
    ],
    (("In a repository of", "50 files", "50,000 files"), (50, 50_000)): [
        ("`init`", write_repository, "aifn init"),
        ("`fuzz`, with 10 calls", write_repository, "aifn fuzz orders --examples 10"),
    ],
    (("On an MCP SDK server with", "5 tools", "500 tools"), (5, 500)): [
        ("`list` the server", write_server, "aifn list orders"),
        ("`invoke` on the server", write_server, f"{CALL} --yes"),
        ("`check` the server", write_server, "aifn check orders"),
        ("`snapshot` the server", write_server, "aifn snapshot orders -o contract.json"),
    ],
    (("Command", "5 tests", "5,000 tests"), (5, 5000)): [
        ("`pytest --aifn-audit`", write_plain_tests, "python -m pytest -q --aifn-audit"),
        ("The same tests, with no audit", write_plain_tests, "python -m pytest -q"),
    ],
    (("Replaying a cassette of", "2 requests", "2,000 requests"), (2, 2000)): [
        ("Made by one case", write_cassette, "aifn test"),
        ("Made by a case each", lambda count: write_cassette(1, count), "aifn test"),
    ],
    (("`aifn invoke` with", "100 bytes", "5 MB", "50 MB"), (1, 50_000, 500_000)): [
        ("Arguments", write_arguments, "aifn invoke orders.count --args args.json"),
        ("A result", lambda _: write_tools(1), "aifn invoke orders.report size={}"),
    ],
}


def run(command):
    """Return the seconds that a command takes, and its peak memory in MiB."""
    start, words = time.perf_counter(), shlex.split(command)
    if words[1] == "repl":
        session = pexpect.spawn(command, env=ENVIRONMENT | {"PROMPT_TOOLKIT_NO_CPR": "1"})
        session.expect("aifn>")
        seconds = time.perf_counter() - start
        session.sendeof()
        session.expect(pexpect.EOF)
        return seconds, None
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(words, stdout=output, stderr=output, env=ENVIRONMENT)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        output.seek(0)
        text = output.read()[-2000:].decode(errors="replace")
    # Providers limit the number of tools, so a large set rightly fails its check.
    assert process.returncode == 0 or " rewritten" in text.splitlines()[-1], text
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def measure(prepare, command, size):
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            # In another process, since a child's peak memory starts at its parent's.
            if not (pid := os.fork()):
                prepare(size)
                os._exit(0)
            os.waitpid(pid, 0)
            rounds.append(run(command.format(size)))
    seconds, memory = statistics.median_low(rounds)
    return f"{seconds:.2f} s" + (f", {memory:.0f} MiB" if memory else "")


for (headings, sizes), rows in TABLES.items():
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for label, prepare, command in rows:
        if any(word in label for word in sys.argv[1:] or [""]):
            cells = [measure(prepare, command, size) for size in sizes]
            print(f"| {' | '.join([label, *cells])} |", flush=True)
