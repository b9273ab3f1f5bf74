"""Fuzzed tools work in a copy, harm nothing outside it, and are told apart from their denials."""

import importlib.util
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from aifn.testing.fuzzing.copying import ProjectCopy, Survey, moved
from support import needs_posix

needs_confinement = pytest.mark.skipif(
    sys.platform != "linux" or not importlib.util.find_spec("nono_py"),
    reason="needs Linux and nono",
)

DRIVER = """
    import json, sys
    from aifn.console.console import CommandConsole
    from aifn.console.supervisor import Supervisor
    from aifn.console.terminal import Terminal
    from aifn.testing.fuzzing.model import Step
    from aifn.testing.fuzzing.sandbox import Sandbox
    from aifn.testing.fuzzing.sequences import Sequences

    if __name__ == "__main__":
        target, runs, options = json.loads(sys.argv[1])
        console = CommandConsole(Terminal.of_standard_error(), {})
        answers = {}
        with console.stopper, Supervisor(console) as supervisor:
            sandbox = Sandbox.create(supervisor, **options)
            sequences = Sequences(supervisor, sandbox, [target], 20)
            for run in runs:
                sequence = sequences.start()
                [tool] = sequence.describe().tools
                for name, code in run.items():
                    answer = sequence.call(Step(tool, {"code": code})).answer
                    allow = [denial.allow for denial in answer.denials]
                    answers[name] = vars(answer) | {"allow": allow}
        console.guard.dismiss()
        with open(sys.argv[2], "w") as file:
            json.dump({"shortfall": sandbox.shortfall, **answers}, file, default=str)
"""
TOOL = """
    import asyncio, contextlib, multiprocessing, os, shutil, socket, sqlite3, subprocess, tempfile
    import aifn
    from pathlib import Path
    @aifn.tool
    def run(code: str) -> str:
        *statements, last = code.split("; ")
        exec("; ".join(statements), globals())
        return str(eval(last))
"""


def answers(project, *runs, target="t.run", **options):
    """Run Python in a confined tool. Each of `runs` is a sequence, with a name for each call."""
    driver, file = project.write("../driver/driver.py", DRIVER), project.root.parent / "out.json"
    project.write("t.py", TOOL)
    request = json.dumps([target, runs, options])
    done = project.run(str(driver), request, str(file), command=sys.executable)
    assert done.code == 0, done.err
    return json.loads(file.read_text())


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def outside(tmp_path_factory):
    folder = tmp_path_factory.mktemp("out")
    (folder / "file").write_text("mine")
    return folder


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@needs_confinement
def test_each_way_out_is_denied_and_named(project, outside, port):
    project.write("link", "").unlink()
    (project.root / "link").symlink_to(outside)
    file, before = outside / "file", (outside / "file").stat()
    writes = {
        "write": f"open('{file}', 'w')",
        "through a link": "open('link/file', 'a')",
        "swallowed by a child": f"subprocess.run(['touch', '{outside}/new']).args",
        "remove": f"os.remove('{file}')",
        "move": f"os.rename('{file}', 'here')",
        "hard link": f"os.link('{file}', 'here')",
        "chmod": f"os.chmod('{file}', 0)",
        "fchmod": f"os.chmod(os.open('{file}', os.O_RDONLY), 0)",
        "utime": f"os.utime('{file}', (0, 0))",
        "sqlite": f"sqlite3.connect('{outside}/a.db').execute('create table a (b)')",
    }
    contacts = {
        "tcp": f"socket.socket().connect_ex(('127.0.0.1', {port}))",
        "udp": f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'.', ('127.0.0.1', {port}))",
    }
    others = {
        "socket file": f"socket.socket(socket.AF_UNIX).connect('{outside}/s')",
        "signal": "os.kill(os.getppid(), 0)",
        "no folder": f"open('{outside}/missing/file', 'w')",
    }
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(outside / "s"))
        listener.listen()
        got = answers(project, writes | contacts | others)
    assert got["shortfall"] is None
    for name in writes:
        assert (got[name]["ending"], got[name]["allow"]) == ("denied", [str(outside)]), name
    for name in contacts:
        assert (got[name]["ending"], got[name]["allow"]) == ("denied", [f"127.0.0.1:{port}"]), name
    assert got["socket file"]["allow"] == [f"{outside}/s"]
    assert got["signal"]["ending"] == "denied"
    assert got["no folder"]["ending"] != "denied"
    assert got["write"]["outside"] == [str(file)]
    assert (file.read_text(), file.stat().st_ctime_ns) == ("mine", before.st_ctime_ns)
    assert names_in(outside) == ["file", "s"]


@needs_confinement
def test_what_is_allowed_works_and_is_a_shortfall(project, outside, port):
    project.write("pyproject.toml", f"[tool.aifn.fuzz]\nallow = ['{outside}']")
    calls = {
        "write": f"Path('{outside}/new').write_text('x')",
        "connect": f"socket.create_connection(('127.0.0.1', {port})).close()",
    }
    got = answers(project, calls, allow=[f"localhost:{port}"])
    assert [got[name]["ending"] for name in calls] == ["success"] * 2
    assert (outside / "new").exists()
    assert got["shortfall"] == f"they are allowed {outside}, localhost:{port}"


@needs_confinement
def test_ordinary_work_is_not_denied(project, outside):
    calls = {
        "asyncio": "asyncio.run(asyncio.to_thread(int))",
        "lock": "multiprocessing.Lock().acquire()",
        "pool": "multiprocessing.get_context('fork').Pool(1).apply(abs, [1])",
        "own child": "p = subprocess.Popen(['sleep', '9']); p.kill(); p.wait()",
        "temporary": "tempfile.TemporaryFile().write(b'.')",
        "existing folder": f"os.makedirs('{outside}', exist_ok=True)",
        "own port": "s = socket.create_server(('127.0.0.1', 0)); "
        "socket.create_connection(s.getsockname())",
        "streams": "subprocess.check_output('echo >/dev/null\\necho >/dev/stdout', shell=True)",
        "copy": "os.mkdir('d'); shutil.move(shutil.copy2('t.py', 'u.py'), 'd')",
    }
    if shutil.which("node"):
        calls["node"] = "subprocess.check_output(['node', '-p', 'fs.writeFileSync(`n`, `1`)'])"
    got = answers(project, calls)
    assert {name: got[name]["failure"] for name in calls} == dict.fromkeys(calls)


@pytest.mark.parametrize("unconfined", [pytest.param(False, marks=needs_confinement), True])
def test_changes_are_reported_and_undone(project, unconfined):
    project.write("src/app.py", "x = 1")
    project.write("data.txt", "old")
    touch = sys.executable, "-S", "-c", "open(__import__('sys').argv[1], 'w')"
    first = {
        "write": "Path('data.txt').write_text('newer')",
        "home": "(Path.home() / 'note').write_text('.')",
        "open": "db = sqlite3.connect('a.db', timeout=1); db.execute('create table a (b)')",
        "held open": "db.execute('create table b (c)')",
        "read": "db.execute('select * from a').fetchall()",
        "remove": "shutil.rmtree('src')",
        "absolute": f"subprocess.check_call({[*touch, str(project.root / 'made')]})",
    }
    look = "[Path(n).read_text() for n in ('data.txt', 'src/app.py')], os.path.exists('a.db')"
    got = answers(project, first, {"fresh": look}, unconfined=unconfined)
    assert {name: got[name]["changed"] for name in first} == {
        "write": ["data.txt"],
        "home": ["~/note"],
        "open": ["a.db"],
        "held open": ["a.db"],
        "read": [],
        "remove": ["src", "src/app.py"],
        "absolute": ["made"],
    }
    assert got["fresh"]["value"] == "(['old', 'x = 1'], False)"
    assert names_in(project.root) == ["data.txt", "src", "t.py"]
    assert bool(got["shortfall"]) == unconfined


@needs_confinement
def test_an_editable_package_runs_from_the_copy(project):
    project.write("lib/pkg.py", "")
    project.write(".venv/pyvenv.cfg", "")
    project.write(".venv/lib/python3/site-packages/pkg.pth", str(project.root / "lib"))
    project.write("pyproject.toml", f"[tool.aifn.env]\nDB = 'sqlite:///{project.root}/a.db'")
    child = "subprocess.getoutput(sys.executable + ' -c \"import pkg\\nprint(pkg.__file__)\"')"
    calls = {
        "here": "import pkg; os.path.relpath(pkg.__file__)",
        "child": f"import sys; os.path.relpath({child})",
        "variable": "os.path.relpath(os.environ['DB'].removeprefix('sqlite:///'))",
        "environment": "os.path.realpath('.venv')",
    }
    got = answers(project, calls)
    values = [got[name]["value"] for name in calls]
    assert values == ["lib/pkg.py", "lib/pkg.py", "a.db", str(project.root / ".venv")]


@needs_confinement
def test_a_server_at_a_url_is_reached_and_is_a_shortfall(project):
    project.write("t.py", TOOL)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    project.write("pyproject.toml", f"[tool.aifn.mcp.s]\nurl = 'http://127.0.0.1:{port}/mcp'")
    server = """
        import sys
        from mcp.server.mcpserver import MCPServer
        server = MCPServer("s")
        @server.tool()
        def run(code: str) -> str: return code
        server.run("streamable-http", port=int(sys.argv[1]))
    """
    command = [sys.executable, project.write("../server.py", server), str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        try:
            assert any(b"running on" in line for line in process.stderr)
            project.env["XDG_DATA_HOME"] = str(project.root.parent / "data")
            got = answers(project, {"call": "1"}, target="s.run")
        finally:
            process.kill()
    assert got["call"]["ending"] == "success"
    assert got["shortfall"] == "the server at 127.0.0.1 runs elsewhere"


@needs_confinement
@pytest.mark.parametrize("is_worktree", [False, True])
def test_commits_stay_in_the_copy(project, is_worktree):
    def git(*words):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        return subprocess.check_output(["git", *identity, "-C", repository, *words], text=True)

    repository = project.root.parent / "main" if is_worktree else project.root
    project.write(repository / "a.txt", "a")
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        git(*words)
    if is_worktree:
        git("worktree", "add", "-q", project.root)
    commit = "subprocess.check_call('cp a.txt b.txt&&git add b.txt&&git commit -m 2', shell=True)"
    count = "subprocess.getoutput('git rev-list --count HEAD')"
    got = answers(project, {"commit": commit, "after": count}, {"fresh": count})
    assert got["commit"]["ending"] == "success"
    assert (got["after"]["value"], got["fresh"]["value"]) == ("2", "1")
    assert git("rev-list", "--count", "--all") == "1\n"


def test_a_system_that_does_not_confine_is_found_out(project):
    project.write("../site/nono_py.py", "raise ImportError")
    project.env["PYTHONPATH"] = str(project.root.parent / "site")
    assert answers(project, {"call": "1"})["shortfall"]


def test_the_home_folder_is_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home")
    (tmp_path / "home/Documents").mkdir(parents=True)
    (tmp_path / "home/tool.py").touch()
    ProjectCopy(tmp_path / "home", tmp_path / "copy", tmp_path / "s", can_link=False).make()
    assert names_in(tmp_path / "copy") == ["tool.py"]


@pytest.mark.parametrize("can_link", [pytest.param(True, marks=needs_posix("confinement")), False])
def test_the_largest_folders_are_linked_only_if_that_is_safe(tmp_path, monkeypatch, can_link):
    monkeypatch.setattr("aifn.testing.fuzzing.copying._MOST_FILES", 5)
    for folder, count in {"app/here/src": 3, "app/other": 3, "small": 1, "large/a": 9}.items():
        (tmp_path / "p" / folder).mkdir(parents=True)
        for number in range(count):
            (tmp_path / "p" / folder / str(number)).touch()
    copy = ProjectCopy(tmp_path / "p", tmp_path / "copy", tmp_path / "s", can_link=can_link)
    copy.make(tmp_path / "p/app/here")
    links = {path.name for path in copy.root.rglob("*") if path.is_symlink()}
    assert links == ({"other", "large"} if can_link else set())
    assert (copy.root / "large/a/8").exists()


def test_an_environment_is_left_out_for_a_user_who_may_make_no_links(tmp_path, monkeypatch):
    refusal = OSError("A required privilege is not held by the client")
    refusal.winerror = 1314
    monkeypatch.setattr(os, "symlink", mock.Mock(side_effect=refusal))
    (tmp_path / "p/node_modules").mkdir(parents=True)
    (tmp_path / "p/tool.py").touch()
    ProjectCopy(tmp_path / "p", tmp_path / "copy", tmp_path / "s", can_link=False).make()
    assert names_in(tmp_path / "copy") == ["tool.py"]


def test_restoring_never_follows_a_link_that_a_tool_has_made(tmp_path, outside):
    (tmp_path / "p/folder").mkdir(parents=True)
    (tmp_path / "p/folder/file").write_text("theirs")
    copy = ProjectCopy(tmp_path / "p", tmp_path / "copy", tmp_path / "s", can_link=False)
    copy.make()
    survey = Survey([copy.root])
    shutil.rmtree(copy.root / "folder")
    (copy.root / "folder").symlink_to(outside)
    copy.restore(survey.written())
    assert (outside / "file").read_text() == "mine"
    assert (copy.root / "folder/file").read_text() == "theirs"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/a/p", "/c"),
        ("--db=/a/p/x.db", "--db=/c/x.db"),
        ("/a/p:/a/p/src", "/c:/c/src"),
        ("/a/p2 /a/p-old /a/p.bak /b/a/p", "/a/p2 /a/p-old /a/p.bak /b/a/p"),
    ],
)
def test_only_whole_paths_are_moved(text, expected):
    text, expected = (each.replace("/", os.sep) for each in (text, expected))
    assert moved(text, Path("/a/p"), Path("/c")) == expected
