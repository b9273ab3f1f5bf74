"""Files as people really save them give the right result, or a message that names the cause."""

import pytest


@pytest.fixture(autouse=True)
def tools(project):
    project.write("tools.py", "def echo(text: str) -> str: return text")


@pytest.mark.parametrize(
    ("cases", "cause"),
    [
        ("<<<<<<< HEAD\n- tool: a\n=======\n- tool: b\n>>>>>>> other", "merge conflict"),
        ('- tool: tools.echo\n  args: {text: "C:\\Users\\ann"}', "each backslash of a path twice"),
        ("- tool: tools.echo\n\xa0\xa0args:\n    text: a\n  returns: a: b", "non-breaking space"),
        ('- {tool: tools.echo, args: {text: "a\xa0b"}, returns: a b}', r'"a b", got "a\u00a0b"'),
        ('- {tool: tools.echo, args: {text: "e\u0301"}, returns: é}', r'"\u00e9", got "e\u0301"'),
        (
            "- {tool: tools.echo, args: {text: “a”}, returns: a}",
            "curly quotes are part of the text",
        ),
    ],
)
def test_a_slip_in_a_case_file_is_named(project, cases, cause):
    project.cases(cases)
    run = project.run("test")
    assert run.code
    assert cause in run.out + run.err


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("[tool.aifn]\ntools = [“tools”]", "curly quotes"),
        ('[tool.aifn]\nenv = {DB = "C:\\Users\\ann"}', "each backslash of a path twice"),
        ("\ufeff[tool.pytest.ini_options]", "without a byte-order mark"),
    ],
)
def test_a_slip_in_the_settings_is_named(project, settings, cause):
    project.write("pyproject.toml", settings)
    project.write("conftest.py", "")
    project.cases("- {tool: tools.echo, args: {text: a}, returns: a}")
    run = project.run("test")
    assert run.code
    assert cause in run.out + run.err


def test_a_case_file_that_has_lost_its_cases_is_named(project):
    project.cases("- {tool: tools.echo, args: {text: a}, returns: a}")
    project.write("empty.aifn.yaml", "")
    assert "empty.aifn.yaml has no cases" in project.run("test").err


def test_update_keeps_the_text_of_a_block_that_ends_the_file_without_a_line_break(project):
    file = project.cases("- tool: tools.echo\n  args:\n    text: |\n      hi")
    assert "1 updated" in project.run("test", "--update").out
    assert "returns: hi\n" in file.read_text() + "\n"
    assert "1 passed" in project.run("test").out


def test_a_target_may_have_backslashes(project):
    project.write("lib/more.py", "def one(): return 1")
    project.cases(r"- {tool: 'lib\more.py:one', returns: 1}")
    assert "1 passed" in project.run("test").out
