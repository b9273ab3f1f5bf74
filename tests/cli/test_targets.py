"""What a target names."""

import pytest

import aifn

PACKAGE = """
from os.path import join
from functools import partial, cache

def first(): return 1
@cache
def second(): return 2
def _private(): return 3
alias = first
shout = lambda text: text.upper()

class Counter:
    def __init__(self, start: int = 0): self.count = start
    def bump(self):
        self.count += 1
        return self.count
    @staticmethod
    def zero(): return 0
    @property
    def value(self): raise AssertionError("a listing must not run properties")
    def close(self): pass

counter = Counter(10)
"""


def names(*targets, **settings):
    return [function.name for function in aifn.Host.load(**settings).functions(*targets)]


def result(target):
    (function,) = aifn.Host.load().functions(target)
    return function.invoke_sync()


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("pkg.mod", ["first", "second", "shout"]),
        ("src/pkg/mod.py", ["first", "second", "shout"]),
        ("pkg.mod.Counter", ["bump", "zero"]),
        ("pkg.mod:counter", ["bump", "zero"]),
        ("pkg.mod._private", ["_private"]),
    ],
)
def test_a_container_stands_for_its_own_public_tools(inside, target, expected):
    inside.write("src/pkg/__init__.py", "")
    inside.write("src/pkg/mod.py", PACKAGE)
    assert names(target) == expected


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("pkg.mod.first", 1),
        ("pkg.mod:first", 1),
        ("../src/pkg/mod.py:first", 1),
        ("pkg.mod:Counter.bump", 1),
        ("pkg.mod.Counter.zero", 0),
        ("pkg.mod.counter.bump", 11),
    ],
)
def test_each_spelling_finds_its_tool_from_a_folder_within_the_project(
    inside, monkeypatch, target, expected
):
    inside.write("pyproject.toml", "")
    inside.write("src/pkg/__init__.py", "")
    inside.write("src/pkg/mod.py", "from . import *\n" + PACKAGE)
    monkeypatch.chdir(inside.write("docs/index.md", "").parent)
    assert result(target) == expected


def test_marks_outrank_all_which_outranks_what_is_public(inside):
    inside.write("base.py", "def shared(): ...")
    inside.write("exports.py", "from base import shared\ndef own(): ...\n__all__ = ['shared']")
    inside.write(
        "marks.py",
        """
        import aifn
        __all__ = ["unmarked"]
        def unmarked(): ...
        @aifn.tool(name="renamed")
        def marked(): return "marked"
        class Desk:
            @aifn.tool
            def method(self): return "method"
            def other(self): ...
        """,
    )
    assert (names("exports"), names("marks")) == (["shared"], ["renamed", "method"])
    assert [result(f"marks.{name}") for name in ("marked", "renamed", "method")] == [
        "marked",
        "marked",
        "method",
    ]


def test_a_class_has_one_instance_for_as_long_as_its_host(inside):
    inside.write("mod.py", PACKAGE)
    host = aifn.Host.load(bind={"start": "5"})
    (first,), (again,) = host.functions("mod:Counter.bump"), host.functions("mod.py:Counter.bump")
    assert [first.invoke_sync(), again.invoke_sync(), result("mod:Counter.bump")] == [6, 7, 1]


def test_a_file_is_loaded_once_and_can_import_its_neighbours(inside):
    inside.write("scripts/near.py", "VALUE = 1")
    inside.write("scripts/tool.py", "import near\ndef own(): return id(own)")
    assert result("scripts/tool.py:own") == result("scripts.tool.own")


@pytest.mark.parametrize("files", [["requirements.txt"], ["__init__.py", "airline/__init__.py"]])
def test_a_file_can_import_relatively_though_an_init_file_is_missing_or_stray(inside, files):
    for name in files:
        inside.write(f"back-end/{name}", "")
    inside.write("back-end/airline/seats.py", "FREE = 3")
    inside.write("back-end/airline/desk.py", "from .seats import FREE\ndef free(): return FREE")
    assert result("back-end/airline/desk.py:free") == 3


def test_files_with_awkward_or_equal_names_are_told_apart(inside):
    for name in ("a/my-tools.py", "b/my-tools.py", "json.py"):
        inside.write(name, f"def where(): return {name!r}")
        assert result(f"{name}:where") == name
    with pytest.raises(aifn.AifnError, match=r"could mean your .*json\.py"):
        result("json.where")


def test_a_submodule_and_a_function_of_one_name(inside):
    inside.write("pkg/__init__.py", "from .lone import lone\nfrom .both import both")
    inside.write("pkg/lone.py", "def lone(): return 1")
    inside.write("pkg/both.py", "def both(): return 2\ndef other(): ...")
    assert (result("pkg.lone"), result("pkg:both"), names("pkg.both:")) == (1, 2, ["both", "other"])
    with pytest.raises(aifn.AifnError, match=r"write pkg\.both: for the first, or pkg:both"):
        result("pkg.both")


def test_a_namespace_and_a_module_of_one_name(project):
    project.write("shop.py", "def quote(): return 'mine'\ndef extra(): return 'extra'")
    clash = project.run("invoke", "shop.quote")
    assert clash.code == 2
    assert all(part in clash.err for part in ("aifn-shop", "shop.py", "@shop.quote", "shop:quote"))
    assert project.run("invoke", "shop:quote").result == "mine"
    assert project.run("invoke", "shop.extra").result == "extra"
    assert project.run("invoke", "@shop.quote", "sku=A1").result["total"] == "1.00"


@pytest.mark.parametrize("target", ["pkg.broken.tool", "pkg.broken:tool", "pkg/broken.py:tool"])
@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("import not_installed", "No module named 'not_installed'"),
        ("def tool(:", "SyntaxError"),
        ("import sys; sys.exit(0)", "sys.exit(0)"),
    ],
)
def test_a_failed_import_is_shown_and_never_called_not_found(project, target, source, shown):
    project.write("pkg/__init__.py", "")
    project.write("pkg/broken.py", source)
    run = project.run("schema", target)
    assert run.code == 2
    assert shown in run.err.splitlines()[-1]
    assert 'broken.py", line 1' in run.err


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("shp.quote", 'no namespace or module .shp.; did you mean "shop"'),
        ("shop.qoute", 'did you mean "quote"'),
        ("md.first", 'did you mean "mod"'),
        ("mdo.py:first", 'did you mean "mod.py"'),
        ("mod:Counter.bmp", 'did you mean "bump"'),
        ("mod.counter.count", "not a function"),
        *((odd, "no") for odd in ["", ".", ":", "@", "a..b", ".mod", "mod.", "mod::x", "/", "\0"]),
    ],
)
def test_a_wrong_target_is_told_what_may_have_been_meant(inside, target, message):
    inside.write("mod.py", PACKAGE)
    with pytest.raises(aifn.AifnError, match=message):
        names(target)


def test_a_tool_that_cannot_be_described_does_not_spoil_its_neighbours(project):
    project.write(
        "tools.py",
        '''
        import sqlite3, aifn
        def bad(db: sqlite3.Connection): ...
        def good(n: int, token: aifn.CancellationToken, m: int = 0):
            """Be [bold]good\\x1b[0m."""
        ''',
    )
    listing = project.run("list", "tools")
    assert listing.code == 0
    assert "--provide db=" in listing.out.splitlines()[1]
    assert listing.out.splitlines()[2:] == [
        "tools.good(n, m?)  injected: token",
        "    Be [bold]good\\u001b[0m.",
    ]
    rows = project.run("list", "tools", "--json").result["result"]
    assert rows[1]["injected"] == {"token": "the cancellation token"}
    schemas = project.run("schema", "tools")
    assert (schemas.code, [each["name"] for each in schemas.json]) == (2, ["good"])
    assert "tools.bad" in schemas.err


def test_typed_functions_from_other_packages_work_as_they_are(project):
    assert project.run("invoke", "humanize.naturalsize", "value:=3000000").result == "3.0 MB"
    assert project.run("invoke", "humanize.naturaldelta", "value=PT2H").result == "2 hours"
    version = project.run("invoke", "packaging.utils.canonicalize_version", "version=1.10.0")
    assert version.result == "1.10"
    assert len(project.run("schema", "humanize").result) > 10
