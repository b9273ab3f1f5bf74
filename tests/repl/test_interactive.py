"""The REPL, driven through a real terminal."""

import signal
import stat
import sys

import pytest

from support import needs_posix
from terminal import Seat

pytestmark = needs_posix("pseudo-terminals")

TOOLS = """
import asyncio, re, sqlite3, sys, time

db = sqlite3.connect(":memory:")
notes = []

def begin(): print("started", flush=True)
def note(text: str) -> int:
    notes.append(text)
    return len(notes)
def ask_db() -> int: return db.execute("select 6 * 7").fetchone()[0]
def sleeps(): begin(); time.sleep(600)
async def awaits(): begin(); await asyncio.sleep(600)
async def blocks_the_loop(): begin(); time.sleep(600)
def matches(): begin(); re.match("(a+)+$", "a" * 60 + "b")
def will_not_stop():
    begin()
    while True:
        try: time.sleep(600)
        except BaseException: pass
def quits():
    with sys.stdout: exit(3)
def divide(by: int) -> float: return 1 / by
def huge() -> list[int]: return list(range(100_000))
"""


@pytest.fixture
def sit(project):
    project.write("tools.py", TOOLS)
    seats = []

    def sit(*arguments, **options):
        seats.append(Seat(project, *arguments, **options))
        return seats[-1]

    yield sit
    for seat in seats:
        seat.child.close(force=True)


def test_tools_keys_and_values_are_completed_from_the_schema(sit):
    seat = sit("shop")
    seat.type("search_p\t ")
    seat.see(r"max_price= +Leave out products")
    seat.see(r"search_products\(text\?: string, category\?: stationery\|lighting\|furniture")
    assert "Oak stool" in seat.enter("cat\tfu\t")


def test_json_spans_lines_and_the_result_feeds_the_next_call(sit):
    seat = sit("shop")
    seat.type('search_products {\r"text": "lamp"\r')
    seat.see(r'\.\.\. "text": "lamp"')
    assert " ms" in seat.enter("}")
    assert '"total": "69.80"' in seat.enter("quote sku=_[0].sku quantity=2")


def test_a_bare_name_asks_until_each_answer_fits_and_then_for_approval(sit):
    seat = sit("shop", "--context", "user_id=7")
    seat.start("refund")
    seat.see(r"an integer\. One of the current user's orders\.\norder_id:")
    seat.type("one\r")
    seat.see(r"expected an integer.*\norder_id:$")
    seat.type("1\r")
    seat.see("^amount:")
    seat.type("1.10\r")
    seat.see(r"\[y/N\]")
    seat.type("\x03")
    assert "interrupted" in seat.finish()
    seat.start(":again")
    seat.see(r"\[y/N\]")
    assert '"refunded": "1.10"' in seat.enter("y")


def test_swapping_a_strategy_keeps_the_cart(sit):
    seat = sit("shop")
    seat.enter("add_to_cart sku=A1")
    seat.enter(":use res\t ya\t")
    seat.see("results yaml\n*\\Z")
    assert "quantity: 2" in seat.enter(":again")


def test_an_edit_is_run_by_the_next_call(sit, project):
    seat = sit("tools.py")
    seat.enter("note text=a")
    project.write("tools.py", TOOLS.replace("return len(notes)", "return -len(notes)"))
    assert "state was kept\n  no schema changed\n-2" in seat.enter(":again")
    project.write("tools.py", TOOLS.replace("text: str", "text: str, tag: str"))
    shown = seat.enter(":again tag=x")
    assert "state was reset" in shown
    assert "breaking    tools.py:note arguments.tag: is new, and required\n1" in shown


@pytest.mark.parametrize("tool", ["sleeps", "awaits", "blocks_the_loop", "matches"])
def test_ctrl_c_stops_the_call_and_keeps_the_state(sit, tool):
    seat = sit("tools.py")
    seat.enter("note text=a")
    seat.start(tool)
    seat.see("^started")
    seat.type("\x03")
    assert "interrupted" in seat.finish()
    assert "\n2\n" in seat.enter("note text=b")
    assert seat.leave() == 0


def test_calls_work_after_one_was_abandoned(sit):
    seat = sit("tools.py")
    for tool in ("will_not_stop", "sleeps"):
        seat.start(tool)
        seat.see("^started")
        seat.type("\x03")
        assert "still running" in seat.finish().replace("\n", "")
        assert "state was reset\n42" in seat.enter("ask_db")
    assert seat.leave(":quit\r") == 0


def test_nothing_ends_the_session(sit):
    seat = sit("tools.py")
    assert "sys.exit(3)" in seat.enter("quits")
    assert "invalid JSON" in seat.enter('note {"text": }')
    assert "write :quit" in seat.enter("exit")
    assert "more characters; _ has it all" in seat.enter("huge")
    assert "99999" in seat.enter("_[99999]").splitlines()[-1]
    seat.type("half a line\x03")
    seat.see(r"half a line\naifn>$")
    assert "ZeroDivisionError" in seat.enter("divide by=0")
    seat.start(":debug")
    seat.see(r"\(Pdb\)")
    seat.type("p by - 5\r")
    seat.see(r"^-5\n\(Pdb\)")
    seat.enter("q")
    assert seat.leave() == 0


def test_the_editor_gets_every_digit_and_bad_json_is_not_lost(sit, project):
    editor = "import sys, pathlib\nf = pathlib.Path(sys.argv[1]); t = f.read_text()\n"
    project.write("editor.py", editor + "f.write_text(t.replace('89', '88,').replace(',,', ''))")
    project.write("pay.py", "import decimal\ndef pay(sum: decimal.Decimal): return sum")
    seat = sit("pay", VISUAL=f"{sys.executable} editor.py")
    seat.enter("pay sum:=11111111111111111.89")
    assert "trailing comma" in seat.enter(":edit")
    project.write("editor.py", editor + "f.write_text(t.replace(',', ''))")
    assert '"11111111111111111.88"' in seat.enter(":edit")


def test_history_is_private_and_holds_no_trusted_value(sit, project):
    seat = sit("shop")
    for entry in (
        ":context user_id=86420",
        ":bind quantity=9753",
        ":contxt user_id=24680",
        "get_order order_id=1 user_id=13579",
        "search_products text=86420",
        "quote sku=A2",
    ):
        seat.enter(entry)
    seat.leave()
    file = project.root.parent / "data/aifn/history"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert [line for line in file.read_text().splitlines() if line[:1] == "+"] == ["+quote sku=A2"]
    seat = sit("shop")
    seat.type("quo")
    seat.see("^aifn> quote sku=A2")


def test_sigterm_ends_it_and_gives_the_terminal_back(sit):
    seat = sit("shop")
    seat.child.kill(signal.SIGTERM)
    seat.see("terminated")
    assert seat.child.getecho()
    assert seat.leave("") == 130
