"""The examples in the README and the docs do what they show.

Each page runs in a folder of its own, from top to bottom:

- a block whose first line is a comment such as `# tools.py` is written to that file;
- other `python` blocks are run, and `pycon` blocks are doctests among their names;
- in a `console` block each `$` line is run, and must print what follows it. `...` is any text.
"""

import datetime
import doctest
import os
import re
import runpy
import subprocess
import sys
import types
from decimal import Decimal
from pathlib import Path
from typing import Literal

import pytest
from markdown_it import MarkdownIt

import aifn
from aifn.cli.main import BUILT_IN
from aifn.host.plugins import HOOKS
from support import AIFN, REPOSITORY, arrives, problems, result_of, strict_json

pytestmark = pytest.mark.docs

PAGES = sorted(
    page
    for pattern in ("*.md", "docs/**/*.md", "plugins/*/*.md")
    for page in REPOSITORY.glob(pattern)
)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda p: str(p.relative_to(REPOSITORY)))


@each_page
def test_examples(page, inside, monkeypatch):
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    monkeypatch.syspath_prepend(inside.root)
    for block in MarkdownIt().parse(page.read_text(encoding="utf-8")):
        if block.type != "fence":
            continue
        if file := re.match(r"# ([\w/.]+\.\w+)\n", block.content):
            inside.write(file[1], block.content[file.end() :])
        elif block.info == "python":
            exec(compile("\n" * block.map[0] + block.content, page, "exec"), vars(module))
        elif block.info == "pycon":
            run_doctest(block.content, vars(module), page, block.map[0])
        elif block.info == "console":
            run_commands(block.content, inside)


def run_doctest(text, names, page, line):
    test = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), line)
    test.globs = names
    report = []
    doctest.DocTestRunner(optionflags=FLAGS).run(test, out=report.append, clear_globs=False)
    assert not report, "".join(report)


def run_commands(text, project):
    path = f"{Path(AIFN).parent}{os.pathsep}{os.environ['PATH']}"
    for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
        done = subprocess.run(
            command,
            shell=True,
            cwd=project.root,
            env=project.environment(PATH=path),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=120,
        )
        is_same = doctest.OutputChecker().check_output(shown, done.stdout, FLAGS)
        assert is_same, f"$ {command}\n{done.stdout}"


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / file if file else page
        assert linked.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_public_name_and_hook_is_documented():
    manual = " ".join(page.read_text(encoding="utf-8") for page in PAGES)
    modules = aifn, aifn.chat, aifn.dialects, aifn.remote
    names = [*HOOKS, *(name for module in modules for name in module.__all__)]
    assert [name for name in names if not re.search(rf"\b{name}\b", manual)] == []


def test_the_api_reference_is_up_to_date():
    script = runpy.run_path(str(REPOSITORY / "scripts/api_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run `nox -s pages`"


@pytest.mark.parametrize("command", [*BUILT_IN, "serve", "chat", "eval"])
def test_each_commands_help_has_an_example_with_flags_that_it_lists(command, project):
    text = project.run(command, "--help").out
    examples = re.findall(rf"^  aifn {command}\b.*", text, re.M)
    assert examples
    for flag in re.findall(r" (--?[a-z][\w-]*)", " ".join(examples)):
        assert re.search(rf"^  (-\w, )?{flag}\b", text, re.M)
    assert not re.search(r"<\w+>", text)


def test_the_repl_page_lists_each_command(project):
    page = (REPOSITORY / "docs/reference/repl.md").read_text(encoding="utf-8")
    run = project.run("repl", "shop", stdin=":help")
    commands = re.findall(r"^:\w+", run.out + run.err, re.M)
    assert commands == re.findall(r"^\| `(:\w+)", page, re.M)


def test_ci_runs_the_readmes_test_command():
    lines = (REPOSITORY / ".ci/run").read_text().splitlines()
    command = next(line for line in lines if line.startswith("python3"))
    assert command in (REPOSITORY / "README.md").read_text(encoding="utf-8").splitlines()


def conversion_rows(section):
    text = (
        (REPOSITORY / "docs/reference/conversion.md")
        .read_text(encoding="utf-8")
        .split("\n## ")[section]
    )
    return re.findall(r"^\| `(.+?)` \| `(.+?)` \| `?(.+?)`? \|$", text, re.M)


def value_of(source):
    return eval(source, {**vars(datetime), "Decimal": Decimal, "Literal": Literal})


@pytest.mark.parametrize(("declared", "given", "outcome"), conversion_rows(1))
def test_the_table_of_arguments(declared, given, outcome):
    if outcome == "refused":
        assert list(problems(value_of(declared), given)) == ["x"]
    else:
        assert repr(arrives(value_of(declared), given)) == repr(value_of(outcome))


@pytest.mark.parametrize(("declared", "returned", "written"), conversion_rows(2))
def test_the_table_of_results(declared, returned, written):
    assert result_of(value_of(declared), value_of(returned)) == strict_json(written)
