"""Token budgets: `aifn tokens`, `max-tokens`, and the warnings about size."""

TOOLS = '''
def words(n: int) -> str:
    """Say it."""
    return " word" * n
def wordy():
    """LONG"""
'''.replace("LONG", "word " * 500)


def test_tools_are_listed_by_cost_and_held_to_a_budget(project):
    project.write("t.py", TOOLS)
    result = project.run("tokens", "t", "--json").json["result"]
    assert [row["tool"] for row in result["tools"]] == ["t.wordy", "t.words"]
    assert result["tools"][0]["parts"] == {"description": 500}
    codes = [project.run("tokens", "t", "--max", str(result["total"] - n)).code for n in (0, 1)]
    assert codes == [0, 1]


def test_a_case_bounds_its_result_and_update_does_not_lift_that(project):
    project.write("t.py", TOOLS)
    project.cases(
        "\n".join(f"- {{tool: t.words, args: {{n: {n}}}, max-tokens: 9}}" for n in (9, 10))
    )
    run = project.run("test", "--update")
    assert (run.code, "takes 10 tokens, and max-tokens is 9" in run.out) == (1, True)
    assert "1 passed" in run.out


def test_what_clients_would_cut_is_warned_of(project):
    project.write("t.py", TOOLS)
    assert "cut-description" in project.run("check", "t").out
    assert "Gemini CLI" in project.run("invoke", "t.words", "n=8001").err
    assert project.run("invoke", "t.words", "n=8000").err == ""


def test_diff_says_when_the_total_grew(project):
    project.write("t.py", TOOLS)
    project.run("snapshot", "t", "-o", "c.json")
    project.write("t.py", TOOLS.replace("Say it.", "Say it again and again."))
    assert "the tools grew from" in project.run("diff", "c.json").out
