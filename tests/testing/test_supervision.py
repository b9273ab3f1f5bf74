"""A case that hangs, crashes or is interrupted ends in the same way with and without pytest."""

import signal
import subprocess
import sys
import time

import pexpect
import psutil
import pytest

from support import AIFN, WINDOWS, junit_failures, needs_posix

TOOLS = """
import ctypes, faulthandler, os, pathlib, sqlite3, subprocess, sys, time

def fine(): return 1
def leave(): os._exit(0)
def leave_from_c(): ctypes.CDLL('ucrtbase' if os.name == 'nt' else None).exit(0)
def crash(): faulthandler._sigsegv()
def hold_the_lock(): sum(range(10**14))
def query():
    endless = "with recursive n(i) as (select 1 union all select i from n) select max(i) from n"
    sqlite3.connect(":memory:").execute(endless)
def sleep(): time.sleep(600)

def add(name: str): pathlib.Path(name).touch(); return name
def remove(name: str): pathlib.Path(name).unlink()
def fail(): raise OSError("left behind")
def spawn():
    child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
    pathlib.Path("pids").write_text(f"{child.pid} {os.getpid()}")
"""


@pytest.fixture(params=["alone", "through pytest"])
def suite(project, request):
    project.write("t.py", TOOLS)
    if request.param == "through pytest":
        project.write("conftest.py", "")
    return project


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def have_ended(project):
    pids = {*map(int, (project.root / "pids").read_text().split())}
    processes = psutil.process_iter(["status"])
    return not any(p.pid in pids and p.info["status"] != psutil.STATUS_ZOMBIE for p in processes)


def test_each_fatal_case_fails_with_its_cause_and_the_rest_still_run(suite):
    causes = {
        "leave": "os._exit(0) ended the process",
        "leave_from_c": "ended with exit code 0",
        "crash": ", in crash at " if WINDOWS else "(Segmentation fault), in crash at ",
        "hold_the_lock": "timed out after 0.2 s, in hold_the_lock at ",
        "query": "timed out after 0.2 s, in query at ",
    }
    fatal = "".join(f"- {{name: {t}, tool: t.{t}, timeout: 0.2, returns: null}}\n" for t in causes)
    suite.cases(fatal + "- {name: last, tool: t.fine, returns: 1}")
    run = suite.run("test", "--junit", "out.xml")
    assert (run.code, run.out.splitlines()[-1]) == (1, "5 failed, 1 passed")
    failures = junit_failures(suite.root / "out.xml")
    assert {name: cause in failures[name] for name, cause in causes.items()} == dict.fromkeys(
        causes, True
    )
    assert "t.query" not in run.out.splitlines()[-2]
    assert ("tear its fixtures down" in run.err) == (suite.root / "conftest.py").exists()
    assert "most recent call first" not in run.out + run.err


@pytest.mark.parametrize("tool", ["leave", "crash"])
def test_bare_pytest_is_red_if_a_case_ends_its_process(project, tool):
    project.write("t.py", TOOLS)
    project.cases(f"- {{tool: t.{tool}, returns: null}}")
    assert project.pytest().code != 0


@pytest.mark.parametrize("tool", ["query", "crash"])
def test_the_teardown_runs_with_its_variables_after_the_process_has_gone(suite, tool):
    suite.cases(f"""
        - timeout: 0.5
          steps:
            - {{tool: t.spawn}}
            - {{tool: t.add, args: {{name: row}}, capture: {{row: .}}}}
            - {{tool: t.{tool}, returns: null}}
          teardown: [{{tool: t.crash}}, {{tool: t.remove, args: {{name: !var row}}}}]
    """)
    run = suite.run("test")
    assert (run.code, f"in {tool} at" in run.out) == (1, True)
    assert not (suite.root / "row").exists()
    assert have_ended(suite)


@needs_posix("signals")
@pytest.mark.parametrize(
    ("tool", "number"),
    [("sleep", signal.SIGINT), ("hold_the_lock", signal.SIGINT), ("sleep", signal.SIGTERM)],
)
def test_an_interruption_runs_the_teardown_and_no_further_case(suite, tool, number):
    suite.cases(f"""
        - steps: [{{tool: t.add, args: {{name: row}}}}, {{tool: t.{tool}, returns: null}}]
          teardown: [{{tool: t.remove, args: {{name: row}}}}]
        - {{tool: t.add, args: {{name: later}}, returns: later}}
    """)
    with subprocess.Popen([AIFN, "test", "--junit", "out.xml"], cwd=suite.root) as process:
        wait_until((suite.root / "row").exists)
        time.sleep(0.1)
        process.send_signal(number)
    assert process.returncode == 130
    assert not {"row", "later"} & {file.name for file in suite.root.iterdir()}
    assert junit_failures(suite.root / "out.xml")[f"t.{tool}"]


@needs_posix("signals")
def test_a_second_ctrl_c_skips_a_teardown_that_hangs(suite):
    suite.cases("""
        - steps: [{tool: t.add, args: {name: row}}, {tool: t.sleep, returns: null}]
          teardown: [{tool: t.spawn}, {tool: t.sleep}]
    """)
    with subprocess.Popen([AIFN, "test"], cwd=suite.root) as process:
        for file in ("row", "pids"):
            wait_until((suite.root / file).exists)
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
    assert (process.returncode, have_ended(suite)) == (130, True)


def test_nothing_outlives_a_run_that_is_killed_and_its_report_is_not_green(suite):
    suite.cases("- {steps: [{tool: t.spawn}, {tool: t.hold_the_lock, returns: null}]}")
    with subprocess.Popen([AIFN, "test", "--junit", "out.xml"], cwd=suite.root) as process:
        wait_until(lambda: (suite.root / "pids").exists() and (suite.root / "pids").read_text())
        process.kill()
    wait_until(lambda: have_ended(suite))
    assert 'errors="1"' in (suite.root / "out.xml").read_text()


def test_the_teardown_runs_after_one_of_xdists_workers_has_gone(project):
    project.write("t.py", TOOLS)
    project.cases(
        """
        - steps:
            - {tool: t.add, args: {name: made}, capture: {made: .}}
            - {tool: t.leave, returns: 1}
          teardown: [{tool: t.remove, args: {name: !var made}}]
        """
    )
    run = project.run("test", "-n", "1")
    assert (run.code, run.out.splitlines()[-1], run.err) == (1, "1 failed", "")
    assert "fixtures were not torn down" in run.out
    assert not (project.root / "made").exists()


def test_xfail_covers_the_steps_and_nothing_else(suite):
    suite.write("fakes.py", "def name():\n    try: yield 'x'\n    finally: raise OSError('dirty')")
    suite.cases("""
        - {name: step, xfail: a bug, tool: t.fine, returns: 2, teardown: [{tool: t.fine}]}
        - {name: hang, xfail: a bug, tool: t.query, returns: 2, timeout: 0.2}
        - {name: teardown, xfail: a bug, tool: t.fine, returns: 1, teardown: [{tool: t.fail}]}
        - {name: both, xfail: a bug, tool: t.fine, returns: 2, teardown: [{tool: t.fail}]}
        - {name: fake, xfail: a bug, tool: t.add, returns: 2, provide: {name: "fakes:name"}}
    """)
    cases = suite.run("test", "--json").json["result"]["cases"]
    assert [case["status"] for case in cases] == ["xfailed"] * 2 + ["failed"] * 3
    assert "left behind" in cases[3]["error"]["message"]


def test_what_subprocesses_and_warnings_print_is_masked_and_kept_for_failures_only(suite):
    suite.write(
        "loud.py",
        """
        import os, warnings
        def say(word: str, key: str):
            os.system(f"echo {word} {key}&& echo {word} again {key} >&2")
            warnings.warn(f"weak: {key}")
        """,
    )
    suite.cases("""
        - {tool: loud.say, args: {word: passing, key: {env: MOTTO}}, returns: null}
        - {tool: loud.say, args: {word: failing, key: {env: MOTTO}}, returns: 1}
    """)
    suite.env["MOTTO"] = "Tr0ub4dor3"
    run, verbose = suite.run("test"), suite.run("test", "-v")
    assert "failing again ****" in run.out
    assert "passing" not in run.out + run.err
    assert "weak: ****" in verbose.out
    assert "Tr0ub4dor3" not in run.out + run.err + verbose.out + verbose.err


def test_ctrl_c_says_that_the_teardown_is_running(project):
    project.write("t.py", "def stop(): raise KeyboardInterrupt\ndef fine(): pass")
    project.cases("- {tool: t.stop, returns: 1, teardown: [{tool: t.fine}]}")
    assert "running the case's teardown" in project.run("test").err


def test_the_last_words_of_native_code_are_shown(project):
    project.write("t.py", "import os\ndef f(): os.write(2, b'out of wits'); os.abort()")
    project.cases("- {tool: t.f, returns: null}")
    assert "out of wits" in project.run("test").err


def in_terminal(project, *arguments):
    options = {"cwd": project.root, "env": project.environment(), "encoding": "utf-8"}
    return pexpect.spawn(AIFN, [*arguments], timeout=30, **options)


@needs_posix("pseudo-terminals")
def test_a_breakpoint_in_a_tool_opens_a_debugger_that_can_be_seen(suite):
    suite.write("stops.py", "def f():\n    n = 6\n    breakpoint()\n    return n")
    suite.cases("- {tool: stops.f, returns: 6}")
    with in_terminal(suite, "test") as terminal:
        for shown, typed in [("(Pdb)", "print(n * 1111)"), ("6666", "c")]:
            terminal.expect_exact(shown)
            terminal.sendline(typed)
        terminal.expect_exact("1 passed")


@needs_posix("pseudo-terminals")
def test_leaving_the_debugger_ends_the_run_and_keeps_the_failure(suite):
    suite.cases("""
        - {tool: t.fail, returns: 1, teardown: [{tool: t.fine}]}
        - {tool: t.fine, returns: 1}
    """)
    with in_terminal(suite, "test", "--pdb", "--junit", "out.xml") as terminal:
        terminal.expect_exact("(Pdb)")
        terminal.sendline("q")
        terminal.expect_exact("1 failed, 1 not run")
    assert "left behind" in junit_failures(suite.root / "out.xml")["t.fail"]


def test_a_case_is_not_run_again_after_a_fixture_has_stopped_pytest(project):
    project.write("t.py", "def f(): print(file=open('calls', 'a'))")
    fixture = "@pytest.fixture(autouse=True)\ndef guard():\n    yield\n    pytest.exit('enough')"
    project.write("conftest.py", f"import pytest\n{fixture}")
    project.cases("- {tool: t.f, returns: null, timeout: 20}\n- {tool: t.f, returns: null}")
    assert project.run("test").code == 1
    assert (project.root / "calls").read_text() == "\n"


def test_coverage_measures_the_tools_in_the_child(project):
    project.write("t.py", "def one():\n    return 1\n")
    project.write(".coveragerc", "[run]\ninclude = t.py\npatch = subprocess, fork, _exit\n")
    project.cases("- {tool: t.one, returns: 1}")
    for words in ("run -m aifn test", "combine", "report --fail-under 100"):
        command = [sys.executable, "-m", "coverage", *words.split()]
        subprocess.run(command, cwd=project.root, check=True)
