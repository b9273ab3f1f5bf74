"""A timeout, Ctrl-C or SIGTERM ends the process, whatever the tool is doing.

Each of these tools would run for minutes or for ever. How soon the end comes is a benchmark's job.
"""

import contextlib
import signal
import subprocess
import time

import psutil
import pytest

from support import AIFN, needs_posix, strict_json

TOOLS = """
import asyncio, multiprocessing, re, sqlite3, sys, threading, time
import aifn

def started():
    print("started", flush=True)

def sleeps():
    started(); time.sleep(600)

async def awaits():
    started(); await asyncio.sleep(600)

async def streams():
    started(); await asyncio.sleep(600)
    yield

async def blocks_the_loop():
    started(); time.sleep(600)

async def waits_for_a_thread():
    started(); await asyncio.to_thread(time.sleep, 600)

def queries():
    db = sqlite3.connect(":memory:")
    endless = "with recursive n(i) as (select 1 union all select i from n) select max(i) from n"
    started(); db.execute(endless)

def matches():
    started(); re.match("(a+)+$", "a" * 60 + "b")

def refuses():
    started()
    while True:
        try: time.sleep(600)
        except BaseException: pass

def leaves_a_thread():
    threading.Thread(target=time.sleep, args=[600]).start()
    started(); time.sleep(600)

def holds_everything():
    started(); sum(range(10**14))

def cooperates(token: aifn.CancellationToken):
    token.wait()
    print("saw the token")

def transaction():
    try: yield 1
    except BaseException: print("rolled back")

def cleans_up(db: int):
    try: time.sleep(600)
    finally: print("finally")

def forks():
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
    child.start(); time.sleep(0.2); child.terminate(); child.join(); time.sleep(1.1)
    return child.exitcode
"""
STOPPABLE = [
    *("sleeps", "awaits", "streams", "blocks_the_loop", "waits_for_a_thread"),
    *("queries", "refuses", "leaves_a_thread"),
    pytest.param("matches", marks=needs_posix("only a signal gets into C code")),
]


@pytest.fixture(autouse=True)
def tools(project):
    project.write("tools.py", TOOLS)


def signalled(project, tool, number):
    command = [AIFN, "invoke", f"tools.{tool}", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.root, **pipes) as process:
        try:
            assert process.stderr.readline() == "started\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.05)
            process.send_signal(number)
            out, _ = process.communicate(timeout=30)
        finally:
            process.kill()
    return process.returncode, out


@pytest.mark.parametrize("tool", STOPPABLE)
def test_a_timeout_ends_the_call_and_says_where_the_tool_was(project, tool):
    run = project.run("invoke", f"tools.{tool}", "--timeout", "0.3", "--json")
    assert (run.code, run.json["error"]["kind"]) == (124, "timeout")
    assert f"in {tool} at " in run.json["error"]["message"]


@needs_posix("signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("tool", ["sleeps", "awaits", "queries", "matches", "refuses"])
def test_a_signal_ends_the_call(project, tool, number):
    code, out = signalled(project, tool, number)
    assert (code, strict_json(out)["error"]["kind"]) == (130, "interrupted")


def test_c_code_that_holds_off_everything_is_ended_by_the_last_resorts(project):
    run = project.run("invoke", "tools.holds_everything", "--timeout", "0.2")
    assert run.code == 1
    assert "in holds_everything" in run.err


@needs_posix("signals")
def test_c_code_that_holds_off_a_signal_is_killed(project):
    assert signalled(project, "holds_everything", signal.SIGINT) == (-signal.SIGKILL, "")


def test_a_tool_that_stops_when_asked_has_still_timed_out(project):
    run = project.run("invoke", "tools.cooperates", "--timeout", "0.1")
    assert (run.code, run.out) == (124, "")
    assert "saw the token" in run.err


@pytest.mark.parametrize(
    "tool",
    [
        pytest.param("cleans_up", marks=needs_posix("only a signal ends a wait")),
        "cooperates_with_db",
    ],
)
def test_a_stopped_tool_cleans_up_and_its_services_see_the_failure(project, tool):
    project.write(
        "more.py",
        "from tools import *\ndef cooperates_with_db(db: int, token: aifn.CancellationToken):\n"
        "    token.wait(); print('finally')",
    )
    run = project.run(
        "invoke", f"more.{tool}", "--timeout", "0.1", "--provide=db=tools:transaction"
    )
    assert run.code == 124
    assert run.err.splitlines()[:2] == ["finally", "rolled back"]


@needs_posix("signals")
def test_a_slow_import_can_be_interrupted(project):
    project.write("tools.py", "import time\nprint('started', flush=True)\ntime.sleep(600)")
    assert signalled(project, "any", signal.SIGTERM)[0] == 130


@needs_posix("signals")
def test_a_signal_to_a_forked_worker_is_not_taken_for_ours(project):
    assert project.run("invoke", "tools.forks").result == -signal.SIGTERM


SPAWNERS = """
import asyncio, multiprocessing, os, subprocess, sys, time

SLEEP = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]

def note(pid):
    with open("pids", "a") as file: print(pid, file=file)

def waits():
    subprocess.run("sleep 600 & echo $! >> pids; wait", shell=True)

def without_environment():
    subprocess.run("sleep 600 & echo $! >> pids; wait", shell=True, env={"PATH": os.defpath})

def detaches():
    os.system("(trap '' TERM; exec setsid sleep 600) > /dev/null 2>&1 & echo $! >> pids")
    time.sleep(600)

async def awaits():
    child = await asyncio.create_subprocess_exec(*SLEEP)
    note(child.pid); await child.wait()

def forks():
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
    child.start(); note(child.pid); child.join()

def holds_everything():
    note(subprocess.Popen(SLEEP).pid); sum(range(10**14))

def starts_a_server():
    quiet = dict(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    server = subprocess.Popen(SLEEP, **quiet)
    with open("server", "w") as file: print(server.pid, file=file)
    return "started"
"""


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def assert_children_end(project):
    pid = int((project.root / "pids").read_text())
    deadline = time.monotonic() + 20
    while is_running(pid):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    "tool",
    [
        *("awaits", "holds_everything"),
        *(
            pytest.param(tool, marks=needs_posix("a shell's jobs, and fork"))
            for tool in ("waits", "without_environment", "detaches", "forks")
        ),
    ],
)
def test_a_timed_out_tools_children_end_with_the_command(project, tool):
    project.write("spawners.py", SPAWNERS)
    assert project.run("invoke", f"spawners.{tool}", "--timeout", "0.5").code in (1, 124)
    assert_children_end(project)


@needs_posix("a shell's jobs")
@pytest.mark.parametrize("runner", ["aifn", "pytest"])
def test_only_the_children_of_the_case_that_timed_out_are_ended(project, runner):
    project.write("spawners.py", SPAWNERS)
    project.cases("""
        - {tool: spawners.starts_a_server, returns: started}
        - {tool: spawners.detaches, timeout: 0.5, returns: null}
    """)
    run = project.run("test") if runner == "aifn" else project.pytest()
    assert "1 failed, 1 passed" in run.out
    assert_children_end(project)
    server = int((project.root / "server").read_text())
    assert is_running(server)
    psutil.Process(server).kill()


@needs_posix("a shell's jobs")
def test_a_child_that_the_command_inherited_from_its_shell_is_left_alone(project):
    project.write("spawners.py", SPAWNERS)
    job = "while [ ! -s pids ]; do sleep 0.05; done; sleep 600 & echo $! > job; wait"
    script = f"({job}) > /dev/null 2>&1 & exec {AIFN} invoke spawners.waits --timeout 1"
    assert project.run("-c", script, command="/bin/sh").code == 124
    assert_children_end(project)
    job = int((project.root / "job").read_text())
    assert is_running(job)
    psutil.Process(job).kill()
