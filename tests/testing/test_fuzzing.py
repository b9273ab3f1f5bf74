"""`aifn fuzz`."""

import subprocess
import zlib

import pytest

from support import AIFN

TOOLS = """
import datetime, decimal, os, time, uuid
from typing import Annotated
from pydantic import AfterValidator, BaseModel, Field
import aifn

harmless = aifn.tool(read_only=True)

@harmless
def share(total: int, people: Annotated[int, Field(ge=0)]) -> int: return total // people
@harmless
def polite(n: int): raise aifn.ToolError("no")
@harmless
def count(n: int) -> Annotated[int, Field(le=9)]: return n
@aifn.tool
def wipe(n: int): open("wiped", "w").close()

def hang(n: Annotated[int, Field(ge=0, le=1)]): time.sleep(600 * n)
def crash(n: int): os._exit(9)
def never(value): raise ValueError
def picky(n: Annotated[int, AfterValidator(never)]): ...

class Tree(BaseModel):
    kids: list["Tree"]
def deep(tree: Tree): assert not any(kid.kids for kid in tree.kids)
def awkward(
    pair: tuple[int, str], id: uuid.UUID, data: bytes, span: datetime.timedelta,
    at: datetime.datetime, day: datetime.date, tree: Tree, scores: dict[str, float],
): ...
"""


@pytest.fixture
def tools(project):
    project.write("tools.py", TOOLS)
    project.env["XDG_CACHE_HOME"] = str(project.root.parent / "cache")
    return project


def test_only_read_only_tools_are_called_and_each_finding_is_small(tools):
    run = tools.run("fuzz", "tools", "--json", "--save", "found.aifn.yaml")
    rows = {row["tool"]: row["findings"] for row in run.json["result"]}
    assert (run.code, list(rows)) == (1, ["tools.share", "tools.polite", "tools.count"])
    assert [[each["arguments"] for each in found] for found in rows.values()] == [
        [{"total": 3, "people": 0}],
        [],
        [{"n": 10}],
    ]
    assert not (tools.root / "wiped").exists()
    assert not (tools.root / ".hypothesis").exists()
    command = rows["tools.share"][0]["command"].replace("aifn", AIFN, 1)
    pasted = subprocess.run(command, shell=True, cwd=tools.root, capture_output=True, text=True)
    assert "ZeroDivisionError" in pasted.stderr
    assert tools.run("test").out.endswith("2 failed\n")


def test_another_tool_is_called_only_when_it_is_named_and_agreed_to(tools):
    assert tools.run("fuzz", "tools.wipe").code == 2
    assert not (tools.root / "wiped").exists()
    run = tools.run("fuzz", "tools.wipe", "--yes", "--examples", "7")
    assert (run.code, run.out) == (0, "tools.wipe: 7 of 7 calls reached the tool; 0 findings\n")


def test_a_hang_is_a_finding(tools):
    run = tools.run("fuzz", "tools.hang", "--yes", "--timeout", "0.2")
    assert (run.code, "aifn invoke tools.hang n:=1 --timeout 0.2" in run.out) == (1, True)


def test_a_call_that_kills_the_process_is_a_finding(tools):
    run = tools.run("fuzz", "tools.crash", "-y")
    assert run.code == 1
    assert "os._exit(9) ended the process" in run.out
    assert "aifn invoke tools.crash n:=3" in run.out


def test_it_fails_if_no_call_reached_the_tool(tools):
    run = tools.run("fuzz", "tools.picky", "--yes", "--examples", "5")
    assert (run.code, "0 of 5 calls reached the tool" in run.out) == (1, True)


def test_tuples_formats_and_recursion_are_generated_and_the_run_is_seeded(tools):
    [row] = tools.run("fuzz", "tools.awkward", "--yes", "--examples=30", "--json").json["result"]
    assert (row["calls"], row["reached"]) == (30, 30)
    first, second = (tools.run("fuzz", "tools.deep", "--yes").out for _ in range(2))
    assert first == second
    assert """'tree:={"kids":[{"kids":[{"kids":[]}]}]}'""" in first


def test_it_fails_and_says_how_to_help_if_no_call_succeeded(tools):
    run = tools.run("fuzz", "tools.polite", "--examples", "5")
    assert (run.code, "ToolError: no" in run.out, "--provide" in run.out) == (1, True, True)


def test_it_fails_if_a_tool_cannot_be_described(project):
    marked = "@aifn.tool(read_only=True)\ndef {}: ...\n"
    tools = marked.format("good(n: int)") + marked.format("bad(n: 'Missing')")
    project.write("two.py", f"import aifn\n{tools}")
    run = project.run("fuzz", "two", "--examples", "3")
    assert (run.code, "two.bad" in run.err, "two.good" in run.out) == (1, True, True)


PLANTED = """
import datetime
from typing import Literal
import aifn

harmless = aifn.tool(read_only=True)

@harmless
def optional(total: int, days: int | None = None): return total if days is None else total // days
@harmless
def leap(day: datetime.date): return day.year > 2100 or day.replace(year=day.year + 1)
@harmless
def pair(unit: Literal["a", "b", "c"] = "a", exact: bool = False):
    assert (unit, exact) != ("c", True)
@harmless
def constant(code: str): assert not code.startswith("VIP-")
@harmless
def known(order: str, n: int):
    if order[::-1] != "24-XZ":
        raise aifn.ToolError(f"no order {order!r}")
    return 1 // n

@harmless
def fee(weight: int) -> int:
    if weight < 0:
        raise aifn.ToolError("a weight is never negative")
    if weight > 500:
        return 9
    if weight != weight:
        return -1
    return 100 // (weight - 77)
"""


def test_edges_pairs_constants_and_saved_arguments_lead_to_the_bugs(tools):
    tools.write("planted.py", PLANTED)
    tools.cases("- {name: c, tool: planted.known, args: {order: ZX-42, n: 1}, returns: 1}")
    rows = {row["tool"]: row for row in tools.run("fuzz", "planted", "--json").json["result"]}
    assert [len(row["findings"]) for row in rows.values()] == [1] * 6
    dead = (tools.root / "planted.py").read_text().splitlines().index("        return -1") + 1
    assert rows["planted.fee"]["unreached_lines"] == [dead]


def test_a_generated_suite_passes_leaves_out_the_crash_and_overwrites_nothing(tools):
    tools.write("planted.py", PLANTED)
    run = tools.run("generate", "planted.fee", "--output", "first.aifn.yaml")
    assert (run.code, "ZeroDivisionError" in run.out) == (1, True)
    written = (tools.root / "first.aifn.yaml").read_text()
    assert ("never negative" in written, "ZeroDivision" in written) == (True, False)
    assert tools.run("test").out.endswith("3 passed\n")
    assert tools.run("generate", "planted.fee", "--output", "first.aifn.yaml").code == 2
    assert (tools.root / "first.aifn.yaml").read_text() == written
    assert tools.run("generate", "tools.wipe", "--output", "other.aifn.yaml").code == 2
    assert not (tools.root / "wiped").exists()


def test_text_is_built_from_the_tools_patterns(tools):
    source = 'm = re.fullmatch(r"([0-9]+)h(?:([0-9]+)m)?", text)\n    return m and int(m[2])'
    tools.write("span.py", f"import re\ndef minutes(text: str):\n    {source}")
    assert "TypeError" in tools.run("fuzz", "span.minutes", "-y").out


def test_a_result_that_differs_between_processes_is_not_generated(tools):
    source = "import os\ndef f(own: bool):\n    if own:\n        return os.getpid()\n    return 0"
    tools.write("pid.py", source)
    assert tools.run("generate", "pid.f", "-y", "-o", "a.aifn.yaml").code == 0
    run = tools.run("test")
    assert (run.code, run.out.endswith("1 passed\n")) == (0, True)


def test_nothing_is_called_past_a_projects_guards_without_yes(tools):
    tools.write(
        "tests/conftest.py", "import pytest\n@pytest.fixture(autouse=True)\ndef guard(): ..."
    )
    run = tools.run("fuzz", "tools.share")
    assert (run.code, run.out, "--yes" in run.err) == (2, "", True)
    assert "1 finding" in tools.run("fuzz", "tools.share", "--yes").out


def test_a_descriptions_examples_are_tried_and_errors_are_shown_whole(project):
    project.write(
        "zones.py",
        '''
        import zlib, aifn
        @aifn.tool(read_only=True)
        def offset(zone: str) -> int:
            """Give the offset.

            Args:
                zone: An IANA name, such as 'Europe/London'.
            """
            if zlib.crc32(zone.encode(errors="replace")) != CRC:
                raise aifn.ToolError(f"lookup failed: nothing called {zone!r}")
            return 0
        '''.replace("CRC", str(zlib.crc32(b"Europe/London"))),
    )
    [row] = project.run("fuzz", "zones", "--examples", "30", "--json").json["result"]
    assert row["succeeded"]
    assert all(text.startswith("lookup failed: nothing called") for text in row["tool_errors"])
