"""Helpers that the tests share."""

import asyncio
import json
import os
import subprocess
import sys
import sysconfig
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import pytest

import aifn

REPOSITORY = Path(__file__).parent.parent
WINDOWS = sys.platform == "win32"
AIFN, PYTEST = (
    str(Path(sysconfig.get_path("scripts"), f"{name}.exe" if WINDOWS else name))
    for name in ("aifn", "pytest")
)


def needs_posix(subject):
    """Mark a test whose subject, such as signals, does not exist on Windows."""
    return pytest.mark.skipif(WINDOWS, reason=f"needs POSIX: {subject}")


def receiver(annotation, **options):
    """Make a function of one parameter, `x`, and a list of the values that it receives."""
    received = []

    async def tool(x):
        received.append(x)

    tool.__annotations__ = {"x": annotation}
    return aifn.create(tool, **options), received


def arrives(annotation, text, **options):
    """Give what a tool receives for this JSON text."""
    function, received = receiver(annotation, **options)
    asyncio.run(function.invoke_json(f'{{"x": {text}}}'))
    return received[0]


def arrives_from_python(annotation, value, **options):
    function, received = receiver(annotation, **options)
    function.invoke_sync({"x": value})
    return received[0]


def problems(annotation, text, **options):
    """Give the problems for which this JSON text is refused, by path."""
    function, received = receiver(annotation, **options)
    with pytest.raises(aifn.ArgumentError) as caught:
        asyncio.run(function.invoke_json(f'{{"x": {text}}}'))
    assert not received
    return dict(caught.value.problems)


def returning(annotation, value, **options):
    async def tool():
        return value

    tool.__annotations__ = {"return": annotation}
    return aifn.create(tool, **options)


def result_of(annotation, value, **options):
    """Give what a caller gets, checking that the value and the text agree."""
    function = returning(annotation, value, **options)
    result = function.invoke_sync()
    assert strict_json(asyncio.run(function.invoke_json("{}"))) == result
    return result


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def junit_failures(file):
    """Give the text of each test's failure by its name, and "" for one that did not fail."""
    cases = ElementTree.parse(file).iter("testcase")
    return {c.get("name"): "".join(f.text for f in c.iter("failure")) for c in cases}


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return strict_json(self.out)

    @property
    def result(self):
        assert self.code == 0, self.err
        return self.json


@dataclass
class Project:
    """A folder of a user's, in which the real `aifn` command is run."""

    root: Path
    env: dict = field(default_factory=dict)
    command: str = AIFN

    def write(self, name, content):
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        file.write_bytes(data)
        return file

    def install(self, distribution, modules, *, tools=None, plugins=None):
        """Lay a distribution out as an installer would, in a folder on `PYTHONPATH`."""
        site = self.root.parent / "site"
        for module, source in modules.items():
            self.write(site / f"{module}.py", source)
        info = site / f"{distribution.replace('-', '_')}-1.0.dist-info"
        self.write(
            info / "METADATA", f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n"
        )
        groups = {"aifn.tools": tools or {}, "aifn.plugins": plugins or {}}
        sections = (
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in entries.items())
            for group, entries in groups.items()
        )
        self.write(info / "entry_points.txt", "\n".join(sections))
        self.env["PYTHONPATH"] = str(site)

    def environment(self, **extra):
        own = {"NO_COLOR": "", "TERM": "xterm", "XDG_CACHE_HOME": str(self.root.parent / "cache")}
        own |= self.env | extra
        if WINDOWS:  # It has other names for these folders, and one for both data and caches.
            own["WIN_PD_OVERRIDE_LOCAL_APPDATA"] = own.get("XDG_DATA_HOME", own["XDG_CACHE_HOME"])
            own |= {"USERPROFILE": own["HOME"]} if "HOME" in own else {}
        return {**os.environ, **own}

    def cases(self, text, name="my.aifn.yaml"):
        return self.write(name, "version: 1\ncases:\n" + textwrap.dedent(text))

    def pytest(self, *arguments, env=None, **options):
        env = {"PYTHONIOENCODING": "utf-8", **(env or {})}  # aifn's own output always is.
        return self.run("-p", "no:cacheprovider", *arguments, command=PYTEST, env=env, **options)

    def run(self, *arguments, stdin=b"", cwd=".", env=None, command=None):
        done = subprocess.run(
            [command or self.command, *arguments],
            cwd=self.root / cwd,
            env=self.environment(**env or {}),
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            timeout=60,
        )
        out, err = (each.decode().replace(os.linesep, "\n") for each in (done.stdout, done.stderr))
        return Run(done.returncode, out, err)
