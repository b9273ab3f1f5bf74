"""`aifn.toml`, which holds the settings of a project that has no use for `pyproject.toml`."""

import pytest

import aifn
from aifn.host.settings import Settings

SETTINGS = """\
# Olé
tools = ["desk"]
bind = {user = 7}
env = {REGION = "north"}

[profiles.other]
bind = {user = 8}
"""
PATCH = 'patch = {"desk.connect" = "fakes:connect"}'
DESK = """
import argparse, os
argparse.ArgumentParser().parse_args()
REGION = os.environ["REGION"]
def me(user: int): return [user, REGION]
"""


def result(**settings):
    return aifn.Host.load(**settings).function("desk.me").invoke_sync()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_applies_from_any_folder_as_windows_saves_it(inside, monkeypatch, encoding):
    monkeypatch.setenv("REGION", "")
    inside.write("aifn.toml", SETTINGS.replace("\n", "\r\n").encode(encoding))
    inside.write("pyproject.toml", "[project]\nname = 'desk'")
    inside.write("src/desk.py", DESK.replace("parse_args()", "parse_args([])"))
    monkeypatch.chdir(inside.write("docs/index.md", "").parent)
    assert [result(), result(profile="other")] == [[7, "north"], [8, "north"]]


def test_each_package_has_its_own_and_no_module_sees_the_command_line(project):
    for name, user in (("one", 7), ("two", 9)):
        project.write(f"{name}/aifn.toml", SETTINGS.replace("7", str(user)).encode("utf-16"))
        project.write(f"{name}/desk.py", DESK)
        project.cases(f"- {{tool: desk.me, returns: [{user}, north]}}", f"{name}/t/my.aifn.yaml")
    assert project.run("invoke", "desk.me", cwd="one/t").result == [7, "north"]
    assert "2 passed" in project.run("test", "one", "two").out
    project.write("one/t/conftest.py", "import os\nassert os.environ['REGION'] == 'north'")
    assert "1 passed" in project.run("test", "one").out
    project.write("one/desk.py", DESK.replace("parse_args()", "parse_args([])"))
    assert "1 passed" in project.pytest("one/t").out


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"aifn.toml": "", "pyproject.toml": "[tool.aifn]"}, "move them into one of the two"),
        ({"aifn.toml": "[tool.aifn]\ntools = []"}, "has its settings at the top level"),
        ({"aifn.toml": "[aifn]\ntools = []"}, "has its settings at the top level"),
        ({"aifn.toml": "tool = ['desk']"}, 'in aifn.toml is not a setting; did you mean "tools"'),
        ({"aifn.toml": "[binds]\nuser = 7"}, "in aifn.toml is neither a setting"),
        ({"aifn.toml": "profile = 'x'\n[profiles.x]\nbind = 1"}, r"\[profiles.x\] of aifn.toml"),
        ({"aifn.toml.txt": SETTINGS}, "rename it to aifn.toml"),
        ({"aifn.toml.txt": SETTINGS, "pyproject.toml": "[tool.aifn]"}, "rename it to aifn.toml"),
        ({"aifn.toml": f"[env]\n{PATCH}"}, "'patch' in aifn.toml is inside the table 'env'"),
        ({"aifn.toml": f"[mcp.notes]\n{PATCH}"}, "inside the table 'mcp.notes'"),
        ({"aifn.toml": f"[context]\n{PATCH}"}, "inside the table 'context'"),
        ({"aifn.toml": "[context]\nenv = {DB = 1}"}, "'env' in aifn.toml is inside the table"),
        ({"aifn.toml": "[option]\nbind = {user = 1}"}, "'bind' in aifn.toml is inside the table"),
        ({"aifn.toml": "[fuzz]\nenv = {A = 1}"}, "'env' in aifn.toml is inside the table 'fuzz'"),
    ],
)
def test_a_slip_is_named_in_the_words_of_that_file(inside, files, message):
    for name, text in files.items():
        inside.write(name, text)
    with pytest.raises(aifn.AifnError, match=message):
        aifn.Host.load()


def test_a_parameter_or_variable_may_have_a_settings_name(inside):
    inside.write("aifn.toml", "env = {secret = 'x'}\ncontext = {patch = {op = 'add'}}")
    assert Settings.load().context == {"patch": '{"op": "add"}'}


@pytest.mark.parametrize("name", ["aifn.toml", "aifn.toml.txt"])
def test_pytest_runs_no_test_without_an_env_that_it_cannot_read(project, name):
    project.write(name, "[tool.aifn]\nenv = {REGION = 'north'}")
    project.write("test_it.py", "def test_it(): ...")
    run = project.pytest()
    assert (run.code, name in run.err) == (4, True)


def test_another_packages_env_is_neither_passed_over_nor_hidden(inside, monkeypatch):
    monkeypatch.setenv("REGION", "real")
    inside.write("one/aifn.toml", "env = {REGION = 'north'}")
    inside.write("one/regional.py", "def f(): return 1")
    with pytest.raises(aifn.AifnError, match="run aifn in"):
        aifn.Host.load().function("one/regional.py:f")
    assert aifn.Host.load(env={"REGION": "south"}).function("one/regional.py:f").invoke_sync() == 1
    monkeypatch.chdir(inside.write("one/two/aifn.toml", "[check]").parent)
    with pytest.raises(aifn.AifnError, match="would hide the fakes"):
        aifn.Host.load()


def test_pytest_stops_at_a_misspelt_env_instead_of_running_without_it(project):
    project.write("aifn.toml", "[Env]\nDB = 'test'")
    project.write("test_it.py", "def test_it(): pass")
    run = project.pytest()
    assert (run.code, 'did you mean "env"' in run.err) == (4, True)
