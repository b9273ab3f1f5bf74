"""A case file's `defaults`, and calls that start `together`."""

import pytest

TOOLS = """
    import asyncio, json, os, pathlib, threading, time, uuid
    meeting, arrivals = threading.Barrier(2), []
    def who(user: str = "nobody", team: str = "none") -> list[str]:
        return [user, team, os.environ.get("A", ""), os.environ.get("B", "")]
    def fail() -> None: raise KeyError("no")
    def meet(name: str) -> str:
        meeting.wait(20)
        return name
    async def arrive() -> int:
        arrivals.append(1)
        while len(arrivals) < 2:
            await asyncio.sleep(0)
        return len(arrivals)
    def echo(text: str) -> str: return text
    def sleep(seconds: float) -> None: time.sleep(seconds)
    def touch(name: str) -> None: pathlib.Path(name).touch()
    def make() -> str: return json.dumps({"order": {"id": str(uuid.uuid4())}})
    ZED = "zed"
"""


@pytest.fixture
def tools(project):
    project.write("t.py", TOOLS)
    return project


def test_a_cases_own_key_wins_and_tables_combine(tools):
    tools.write(
        "my.aifn.yaml",
        """
        version: 1
        defaults:
          tool: t.who
          bind: {user: ada, team: red}
          env: {A: a, B: !var tmp}
          contains: [red]
        cases:
          - {}
          - {bind: {user: bo}, env: {B: b}, returns: [bo, red, a, b]}
          - {provide: {user: "t:ZED"}, env: {A: null, B: b}, returns: [zed, red, "", b]}
          - steps: [{}, {tool: t.fail, raises: KeyError}]
            teardown: [{tool: t.sleep, args: {seconds: 0}}]
          - {defaults: false, tool: t.who, returns: [nobody, none, "", ""]}
        """,
    )
    assert "5 passed" in tools.run("test").out


def test_defaults_are_never_updated_and_do_not_change_a_saved_case(tools):
    text = "version: 1\ndefaults: {bind: {user: ada}, returns: [x]}\ncases:\n  - {tool: t.who}\n"
    file = tools.write("my.aifn.yaml", text)
    assert tools.run("invoke", "t.who", "--save", file.name).code == 0
    assert "1 failed, 1 passed" in tools.run("test", "--update").out
    assert file.read_text().startswith(text)


def test_calls_together_overlap_and_are_judged_captured_and_updated_one_by_one(tools):
    file = tools.cases("""
        - {tool: t.arrive, timeout: 20, steps: [{together: [{returns: 2}, {returns: 2}]}]}
        - tool: t.meet
          steps:
            - together:
                - {args: {name: a}, returns: old, capture: {one: .}}
                - {args: {name: b}, returns: b, capture: {other: .}}
                - {tool: t.fail, raises: KeyError}
            - {tool: t.echo, args: {text: !text "{one}{other}"}, returns: ab}
        - steps: [{together: [{tool: t.fail}, {tool: t.echo, args: {text: x}, capture: {x: .}}]}]
          teardown: [{tool: t.touch, args: {name: !var x}}]
    """)
    assert "1 failed, 1 updated, 1 passed" in tools.run("test", "--update").out
    assert "returns: a," in file.read_text()
    assert (tools.root / "x").exists()


def test_a_call_that_hangs_leaves_the_teardown_what_the_others_captured(tools):
    tools.cases("""
        - steps:
            - timeout: 0.5
              together:
                - {tool: t.sleep, args: {seconds: 60}, returns: null}
                - {tool: t.echo, args: {text: made}, capture: {name: .}}
          teardown: [{tool: t.touch, args: {name: !var name}}]
        - tool: t.sleep
          steps:
            - together:
                - {args: {seconds: 0.1}, timeout: 0.01, returns: null}
                - {args: {seconds: 0}, timeout: 20}
    """)
    out = tools.run("test").out
    assert "timed out after 0.5 s" in out
    assert "timed out after 0.01 s" in out
    assert (tools.root / "made").exists()


def test_mistakes_in_groups_and_defaults_are_named(tools):
    group = "- {tool: t.echo, steps: [{together: [%s]}]}"
    tools.cases(group % "{capture: {a: .}}, {args: {text: !var a}}", "a.aifn.yaml")
    tools.cases(group % "", "b.aifn.yaml")
    tools.write("c.aifn.yaml", "version: 1\ndefaults: {aprove: true}")
    tools.cases("- {tool: t.echo, contains: {a: !equals }}", "d.aifn.yaml")
    err = tools.run("test").err
    for message in ("starts together", "together is empty", 'mean "approve"', "!equals takes"):
        assert message in err


def test_the_repl_reads_into_json_text_and_saves_the_capture(tools):
    tools.run("repl", "t", stdin="make\necho text=_.order.id\n:save my.aifn.yaml 2\n")
    assert "order.id" in (tools.root / "my.aifn.yaml").read_text()
    assert "1 passed" in tools.run("test").out


def test_what_is_untried_stays_short_and_json_has_it_all(project):
    project.write("t.py", "".join(f"def f{n}(a: int = 0) -> int: return a\n" for n in range(40)))
    project.cases("".join(f"- {{tool: t.f{n}, returns: 0}}\n" for n in range(20)))
    out = project.run("test").out
    assert "or 15 more." in out
    assert len(out.splitlines()) < 10
    uncovered = project.run("test", "--json").json["result"]["uncovered"]
    assert len(uncovered["tools"]) == len(uncovered["parameters"]) == 20
