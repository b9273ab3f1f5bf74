"""The REPL with its lines from a pipe, which is also the quickest way to test a living session."""

import contextlib
import subprocess

import pytest

from support import AIFN, strict_json

ECHO = "def echo(x: object = None, s: str = '', n: list[int] = []): return x or s or n"


class Pipe:
    def __init__(self, project, *arguments):
        self._log = (project.root.parent / "log").open("w+")
        self._process = subprocess.Popen(
            [AIFN, "repl", *arguments],
            cwd=project.root,
            env=project.environment(PYTHONDONTWRITEBYTECODE=""),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.communicate(timeout=30)
        self._log.close()

    def call(self, *lines):
        """Send lines of which the last is a call. Give its result, or its error's message."""
        print(*lines, sep="\n", file=self._process.stdin, flush=True)
        answer = strict_json(self._process.stdout.readline())
        return answer["result"] if answer["ok"] else answer["error"]["message"]


def results(run):
    answers = map(strict_json, run.out.splitlines())
    return [each["result"] if each["ok"] else each["error"]["kind"] for each in answers]


def test_each_form_of_call_gives_one_line(project):
    project.write("tools.py", ECHO)
    project.write("my args.json", '{"x": {"a b": [1, 2]}}')
    lines = {
        'echo {"x":\n  [1,\n\n 2]}': [1, 2],
        'echo @"my args.json"': {"a b": [1, 2]},
        'echo {"x": {"k": _["a b"][1], "text": "_.a"}}': {"k": 2, "text": "_.a"},
        "echo n[]=_.k n[]=3": [2, 3],
        ":again n[0]=7": [7, 3],
        "echo n=[1, 2]": [1, 2],
        "echo s=it's": "it's",
        'echo s="C:\\new \\"x\\""': 'C:\\new "x"',
        "echo 's=a b'": "a b",
        'echo s="_"': "_",
        "echo s=_private": "_private",
        "echo s='@home'": "@home",
        'echo x:={"s": "a\u2028b"}': {"s": "a\u2028b"},
        "echo _": "a\u2028b",
        "tools.echo": [],
    }
    run = project.run("repl", "tools", stdin="\n# A comment.\n".join(lines))
    assert (run.code, results(run)) == (0, list(lines.values()))


def test_a_failed_line_fails_the_script_but_not_the_lines_after_it(project):
    project.write("tools.py", "def eat(): print('noise'); return input()")
    script = 'quote {"sku": "A1"\neat\n:list\nqoute\nrefund order_id=1 amount=1\nview_cart\n'
    run = project.run("repl", "shop", "tools", stdin=script)
    assert results(run) == [
        "arguments",
        "tool",
        "target",
        "approval",
        {"lines": [], "total": "0.00"},
    ]
    assert run.code == 3
    assert project.run("repl", "shop", stdin=":nonsense").code == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_script_may_be_saved_as_windows_does(project, encoding):
    project.write("tools.py", ECHO)
    script = "echo s=é\r\necho s=b\r\n".encode(encoding)
    assert results(project.run("repl", "tools", stdin=script)) == ["é", "b"]


@pytest.mark.parametrize(
    "line",
    [":provide dbb=os:getcwd", ":provde db=a:b", "bind a=1", ":context a = 1", ":use binder x"],
)
def test_no_call_follows_a_fake_that_did_not_get_in(project, line):
    assert (
        results(project.run("repl", "shop", stdin=f"{line}\nquote sku=A1"))[-1] == "configuration"
    )


def test_a_tool_may_close_the_standard_streams(project):
    project.write("tools.py", "import sys\ndef shut():\n  with sys.stdout as f: print(1, file=f)")
    assert results(project.run("repl", "tools", stdin="shut\nnope\nshut")) == [None, "target", None]


@pytest.mark.parametrize(
    "source",
    [
        "def warm(f): T.append(f()); return f\n@warm\ndef rate(): return 1",
        "def rate(): return 1\nT.append(globals()['rate']())",
        "import runpy\nT.append(runpy.run_path('rate.py')['rate']())",
    ],
)
def test_no_result_of_old_code_outlasts_an_edit(project, source):
    with contextlib.ExitStack() as stack:
        for rate in "12":
            project.write("rate.py", f"def rate(): return {rate}")
            project.write("tools.py", f"T = []\ndef price(): return T\n{source.replace('1', rate)}")
            if rate == "1":
                session = stack.enter_context(Pipe(project, "tools"))
            assert session.call("price") == [int(rate)]


def test_a_timeout_stops_one_call_only(project):
    script = ":timeout 0.2\nsimulate_delivery seconds_per_stage=60\n:timeout off\nquote sku=A1"
    stopped, quote = results(project.run("repl", "shop", stdin=script))
    assert (stopped, quote["total"]) == ("timeout", "1.00")


COUNTER = """
import asyncio, aifn

class Counter:
    def __init__(self, step: int = 1, user: str = aifn.FromContext("user")):
        self.step, self.user, self.count = step, user, 0
    def bump(self, extra: int = 0):
        self.count += self.step + extra
        return f"{self.user} {self.count}"
    async def loop(self): return id(asyncio.get_running_loop())
    def close(self): open("closed", "a").write("x")
"""


def test_state_lasts_unless_it_was_made_from_what_has_changed(project):
    project.write("tools.py", COUNTER)
    with Pipe(project, "tools:Counter", "--context", "user=ann") as session:
        assert session.call("loop") == session.call("loop")
        assert session.call("bump") == "ann 1"
        assert session.call(":context other=1", ":bind extra=10", "bump") == "ann 12"
        assert session.call(":bind -extra", ":use arg-marshaller strict", "bump") == "ann 13"
        assert session.call(":context user=bob", "bump") == "bob 1"
        assert session.call(":bind step=5", "bump") == "bob 5"
        assert session.call(":reset", "bump") == "bob 5"
    assert (project.root / "closed").read_text() == "xxxx"


RATES = """
from pkg import helper
calls = []
def base(): return 1
BASE = base()
def price():
    calls.append(1)
    return [BASE, helper.rate(), len(calls), "a"]
"""


def test_stale_code_is_never_run(project):
    project.write("tools.py", RATES)
    project.write("pkg/helper.py", "def rate(): return 1")
    with Pipe(project, "tools", "shop") as session:
        assert session.call("price") == [1, 1, 1, "a"]
        project.write("pkg/helper.py", "def rate(): return 2")  # As long, and within the second.
        assert session.call("price") == [1, 2, 1, "a"]
        project.write("tools.py", source := RATES.replace("return 1", "return 3"))
        assert session.call("price") == [3, 2, 1, "a"]
        project.write("tools.py", source.replace('"a"', '"b'))
        assert "SyntaxError" in session.call("price")
        assert "SyntaxError" in session.call("price")
        project.write("tools.py", source.replace('"a"', '"b"'))
        assert session.call("price") == [3, 2, 2, "b"]
        (project.root / "pkg/helper.py").unlink()
        assert "helper" in session.call("price")
        assert session.call("quote sku=A1")["total"] == "1.00"
        project.write("pkg/helper.py", "def rate(): return 4")
        assert session.call("price") == [3, 4, 1, "b"]


def test_a_file_with_no_importable_name_and_the_configuration_are_watched_too(project):
    project.write("../pyproject.toml", "")
    project.write("my-tools.py", "def who(user: str = 'a'): return user")
    with Pipe(project, "my-tools.py") as session:
        assert session.call("who") == "a"
        project.write("my-tools.py", "def who(user: str = 'b'): return user")
        assert session.call("who") == "b"
        project.write("pyproject.toml", "[tool.aifn]\nbind = {user = 'c'}")
        assert session.call("who") == "c"
        project.write("my-tools.py", "def who(name: str = 'real'): return name")
        assert "matches no parameter" in session.call("who")


def test_load_and_profile_take_effect_for_the_calls_that_follow(project):
    project.write("one.py", "def who(name: str): return name")
    project.write("two.py", "def more(): return 2")
    project.write("pyproject.toml", "[tool.aifn.profiles.test]\nbind = {name = 'fake'}")
    lines = ["more", ":load two", "more", ":profile test", "who {}", ":profile -", "who name=own"]
    assert results(project.run("repl", "one", stdin="\n".join(lines)))[1:] == [2, "fake", "own"]


def test_a_script_that_is_cut_off_inside_a_character_is_refused(project):
    run = project.run("repl", "shop", stdin="quote sku=A1\n".encode("utf-16")[:-1])
    assert (run.code, "save it as UTF-8" in run.err, "Traceback" in run.err) == (3, True, False)


def test_a_command_with_too_few_or_too_many_words_shows_its_usage(project):
    project.write("tools.py", ECHO)
    lines = [":schema", ":load", ":edit x", ":save", ":use binder", ":profile a b", ":reset x"]
    run = project.run("repl", "tools", stdin="\n".join([*lines, ":schema echo --dialect=mcp"]))
    usages = [line.split()[2] for line in run.err.splitlines() if line.startswith("error: usage:")]
    assert usages == [line.split()[0] for line in lines]
    assert '"inputSchema"' in run.err


def test_modules_see_the_env_of_the_present_profile_and_no_other(project):
    source = "import os\nSEEN = os.getenv('DB', 'real'), os.getenv('MAIL', 'real')\n"
    project.write("one.py", source + "def seen(): return [*SEEN, os.getenv('DB', 'real')]")
    profiles = "[tool.aifn.profiles]\ndb = {env = {DB = 'fake'}}\nmail = {env = {MAIL = 'fake'}}"
    project.write("pyproject.toml", profiles)
    lines = ["seen", ":profile db", "seen", ":profile mail", "seen", ":profile -", "seen"]
    assert results(project.run("repl", "one", stdin="\n".join(lines))) == [
        ["real", "real", "real"],
        ["fake", "real", "fake"],
        ["real", "fake", "real"],
        ["real", "real", "real"],
    ]
