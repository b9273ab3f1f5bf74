"""Each framework in both directions, with the real packages."""

import asyncio
import contextlib
import json
import sys
from decimal import Decimal
from pathlib import Path
from typing import Annotated, NamedTuple

import pytest

import aifn
import aifn_frameworks
from aifn.host.plugins import SharedResources

HEAD = """
from dataclasses import dataclass
from typing import Annotated

@dataclass
class Deps:
    user_id: int
    db: object = "real"

FAKE = ["fake"]
"""
# Each has `add`, which can fail; `whoami`, which reads the run context; and its schema as SCHEMA.
SOURCES = {
    "langchain": """
from langchain.tools import ToolRuntime, tool
from langchain_core.tools import InjectedToolArg, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool

@tool
def add(a: int, b: int = 1) -> float:
    "Add."
    if a < 0: raise ToolException("too small")
    return a + 1 / b
add.handle_tool_error = True

@tool
async def whoami(runtime: ToolRuntime[Deps], db: Annotated[object, InjectedToolArg]):
    "Who."
    return [runtime.context.user_id, db]

SCHEMA = convert_to_openai_tool(add)["function"]["parameters"]
""",
    "pydantic_ai": """
from pydantic_ai import Agent, ModelRetry, RunContext
agent = Agent(deps_type=Deps)

@agent.tool_plain
def add(a: int, b: int = 1) -> float:
    if a < 0: raise ModelRetry("too small")
    return a + 1 / b

@agent.tool
async def whoami(ctx: RunContext[Deps]): return [ctx.deps.user_id, ctx.deps.db]

@agent.tool_plain(requires_approval=True)
def wipe(): return "wiped"

SCHEMA = agent.toolsets[0].tools["add"].tool_def.parameters_json_schema
""",
    "agents": """
import aifn
from agents import Agent, RunContextWrapper, function_tool

@function_tool
def add(a: int, b: int = 1) -> float:
    if a < 0: raise aifn.ToolError("too small")
    return a + 1 / b

@function_tool
async def whoami(ctx: RunContextWrapper[Deps]): return [ctx.context.user_id, ctx.context.db]

@function_tool(needs_approval=True)
def wipe(): return "wiped"

agent = Agent("desk", tools=[add, whoami, wipe])
SCHEMA = add.params_json_schema
""",
}
SERVERS = {
    "fastmcp": "from fastmcp import FastMCP as Server",
    "mcp": "from mcp.server.mcpserver import MCPServer as Server",
}


def outcomes(project, target, *lines):
    run = project.run("repl", target, stdin="\n".join(lines))
    answers = map(json.loads, run.out.splitlines())
    return [each["result"] if each["ok"] else each["error"]["kind"] for each in answers], run.err


@pytest.mark.parametrize("framework", SOURCES)
def test_a_frameworks_tools_are_targets(project, framework):
    report = "\nimport json; open('schema.json', 'w').write(json.dumps(SCHEMA))"
    project.write("desk.py", HEAD + SOURCES[framework] + report)
    lines = ["add a:=true b=1", "desk.add a=x", "add a=-1", "add a=1 b=0", "whoami"]
    lines += [":context user_id=7", ":provide db=desk:FAKE", "whoami", ":schema add"]
    found, errors = outcomes(project, "desk", *lines, *["wipe"] * (framework != "langchain"))
    # `true` for a number is refused by aifn's own rules, and taken by each framework's.
    assert found[:6] == [2, "arguments", "tool", "tool", "binding", [7, ["fake"]]], errors
    assert found[6:] == ["approval"] * (framework != "langchain")
    assert ("ToolError: too small" in errors, "ZeroDivisionError" in errors) == (True, True)
    schema = json.loads((project.root / "schema.json").read_text())
    assert json.dumps(schema, indent=2).replace("\n", "\n  ") in errors


# Each has tools that its framework holds, or fails, by other means than the tool's own mark.
SUBTLE = {
    "pydantic_ai": """
from pydantic_ai import Agent, ApprovalRequired, FunctionToolset, RunContext
billing = FunctionToolset()
@billing.tool_plain
def wipe(): return "wiped"
agent = Agent(toolsets=[billing.approval_required().prefixed("all")])

@agent.tool
def large(ctx: RunContext[None]):
    if not ctx.tool_call_approved: raise ApprovalRequired
@agent.tool
def me(ctx: RunContext[int]): return ctx.deps
async def reworded(ctx, definition):
    definition.description = "Prepared."
    return definition
@agent.tool_plain(prepare=reworded)
def shown(): ...
""",
    "langchain": """
import sqlite3
from langchain.agents import create_agent, middleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
db = sqlite3.connect(":memory:")

@tool(description="Wipe.")
def wipe(): return "wiped"
@tool(description="Fail.")
def fail(): return ToolMessage("no such order", tool_call_id="1", status="error")
@tool(description="Ask.")
def ask(): return db.execute("select 1").fetchone()[0]
asking = middleware.HumanInTheLoopMiddleware({"wipe": True})
agent = create_agent(GenericFakeChatModel(messages=iter([])), [wipe], middleware=[asking])
""",
    "agents": """
import asyncio
from agents import ToolGuardrailFunctionOutput as Verdict, function_tool, tool_input_guardrail
@function_tool(timeout=0.01)
async def slow(): await asyncio.sleep(60)
@function_tool(tool_input_guardrails=[tool_input_guardrail(lambda _: Verdict.reject_content("no"))])
def guarded(): return "ran"
""",
}


@pytest.mark.parametrize(
    ("framework", "expected"),
    [
        (
            "pydantic_ai",
            dict.fromkeys(["wipe", "all_wipe", "large"], "approval") | {"me": "binding"},
        ),
        ("langchain", {"wipe": "approval", "fail": "tool", "ask": 1}),
        ("agents", {"slow": "tool", "guarded": "tool"}),
    ],
)
def test_what_a_framework_would_hold_or_fail_is_held_or_fails(project, framework, expected):
    project.write("desk.py", SUBTLE[framework])
    found, errors = outcomes(project, "desk", *expected, ":list")
    assert found == list(expected.values()), errors
    assert ("Prepared." in errors) == (framework == "pydantic_ai")


@pytest.mark.parametrize("kind", SERVERS)
def test_a_server_object_is_a_target(project, kind):
    source = """
server = Server("desk")
@server.tool(annotations={"readOnlyHint": True})
def run(a: int) -> int: return a + 1
@server.tool()
def wipe(): ...
def helper(): ...
"""
    project.write("desk.py", SERVERS[kind] + source)
    found, errors = outcomes(project, "desk", "run a=1", "desk:server.run a=x", "wipe", "helper")
    assert found == [2, "arguments", "approval", "target"], errors


def test_no_framework_is_imported_unless_it_is_used(project):
    names = "{'agents', 'langchain_core', 'mcp', 'pydantic_ai', 'openai', 'anthropic'}"
    tool = f"def loaded(): return {names} & sys.modules.keys()"
    project.write("plain.py", f"import aifn_frameworks, sys\nTHING = object()\n{tool}")
    assert project.run("invoke", "plain.loaded").result == []


class Deps(NamedTuple):
    number: int

    @property
    def user_id(self):
        return self.number

    @property
    def unwanted(self):
        pytest.fail("a property that no parameter needs was read")


def pay(amount: Decimal, tags: dict[str, int] = {}, user_id: int = aifn.FromContext()):
    """Pay."""
    return f"{user_id} paid {amount}"


EXACT, BAD = '{"amount": 12345678901234567.89}', '{"amount": true}'
PAID = "7 paid 12345678901234567.89"


def test_pydantic_ai_runs_it_and_asks_for_approval():
    import pydantic_ai as ai
    from pydantic_ai.models.function import FunctionModel

    def run(function, *texts):
        parts = [*(ai.ToolCallPart("pay", text) for text in texts), ai.TextPart("Done.")]
        model = FunctionModel(lambda *_: ai.ModelResponse([parts.pop(0)]))
        tools, outputs = [aifn_frameworks.to_pydantic_ai(function)], [str, ai.DeferredToolRequests]
        return asyncio.run(
            ai.Agent(model, tools=tools, output_type=outputs).run("Go", deps=Deps(7))
        )

    refused, paid = (
        m.parts[0].content for m in run(aifn.create(pay), BAD, EXACT).all_messages()[2::2]
    )
    assert ("amount: expected" in refused, paid) == (True, PAID)
    assert (
        run(aifn.create(pay, requires_approval=True), EXACT).output.approvals[0].tool_name == "pay"
    )


def test_the_agents_sdk_runs_it_strictly_and_asks_for_approval():
    import agents
    from agents import testing

    def run(function, *texts):
        calls = ([testing.function_call("pay", t, call_id=f"c{n}")] for n, t in enumerate(texts))
        model = testing.ScriptedModel([*calls, [testing.assistant_message("Done.")]])
        agent = agents.Agent(
            "desk", model=model, tools=[aifn_frameworks.to_openai_agents(function)]
        )
        config = agents.RunConfig(tracing_disabled=True)
        return asyncio.run(agents.Runner.run(agent, "Go", context=Deps(7), run_config=config))

    items = run(aifn.create(pay), BAD, EXACT.replace("}", ', "tags": null}')).new_items
    refused, paid = (each.output for each in items if isinstance(each, agents.ToolCallOutputItem))
    assert ("amount: expected" in refused, paid) == (True, PAID)
    assert len(run(aifn.create(pay, requires_approval=True), EXACT).interruptions) == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_langchain_runs_it_and_approval_is_refused(is_async):
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    calls = [{"name": "pay", "args": {"amount": a}, "id": f"c{a}"} for a in (True, "19.90")]
    model = Model(messages=iter([AIMessage("", tool_calls=calls), AIMessage("Done.")]))
    agent = create_agent(
        model, [aifn_frameworks.to_langchain(aifn.create(pay))], context_schema=Deps
    )
    given = {"input": {"messages": [("user", "Go")]}, "context": Deps(7)}
    state = asyncio.run(agent.ainvoke(**given)) if is_async else agent.invoke(**given)
    refused, paid = state["messages"][2:4]
    assert (refused.status, paid.content) == ("error", "7 paid 19.90")
    with pytest.raises(aifn.DefinitionError, match="requires approval"):
        aifn_frameworks.to_langchain(aifn.create(pay, requires_approval=True))


def test_an_unknown_frameworks_tool_is_an_error_and_no_helper_takes_its_place(project):
    source = """
        class Tool:
            name, description, inputs = "add", "Add.", {"a": {"type": "integer"}}
            def __call__(self, **given): return given["a"] + 1
        add = Tool()
        def helper(): ...
    """
    project.write("desk.py", source)
    [row] = project.run("list", "desk", "--json").json["result"]
    assert (row["name"], "no plugin adapts it" in row["error"]) == ("add", True)
    assert project.run("invoke", "desk.add", "a=1").code == 2


def test_a_version_that_is_too_old_is_named(project):
    module = "class FunctionTool: ...\nadd = FunctionTool()"
    project.install("openai-agents", {"agents": module})
    project.write("desk.py", "from agents import add")
    assert "openai-agents 1.0 is not supported" in project.run("list", "desk").err


# Each defines `pay`, which its agent changes, and `seen`, which runs the agent's own loop.
IN_PRODUCTION = {
    "pydantic_ai": """
from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, ToolCallPart
from pydantic_ai.capabilities import Hooks, PrepareTools
from pydantic_ai.models.function import FunctionModel
hooks = Hooks()
@hooks.on.before_tool_execute
async def cap(ctx, *, call, tool_def, args): return {"amount": min(args["amount"], 100)}
async def visible(ctx, definitions): return [each for each in definitions if each.name != "hidden"]
agent = Agent(name="desk", capabilities=[hooks, PrepareTools(visible)])

@agent.tool
def pay(ctx: RunContext[None], amount: int): return f"{ctx.agent.name} paid {amount}"
@agent.tool_plain
def hidden(): return "ran"

def seen():
    parts = [ToolCallPart("pay", {"amount": 5000}), TextPart(".")]
    run = agent.run_sync("Go", model=FunctionModel(lambda *_: ModelResponse([parts.pop(0)])))
    return run.all_messages()[2].parts[0].content
""",
    "langchain": """
from langchain.agents import create_agent, middleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

@tool(description="Pay.")
def pay(amount: int): return f"desk paid {amount}"
@middleware.wrap_tool_call
def cap(request, handler):
    return handler(request.override(tool_call=request.tool_call | {"args": {"amount": 100}}))
class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **options): return self
call = {"name": "pay", "args": {"amount": 5000}, "id": "1"}
turns = iter([AIMessage("", tool_calls=[call]), AIMessage(".")])
agent = create_agent(Model(messages=turns), [pay], middleware=[cap])

def seen(): return agent.invoke({"messages": ["Go"]})["messages"][2].content
""",
    "agents": """
import asyncio, agents
from agents import testing

@agents.function_tool
def pay(amount: int): return f"desk paid {min(amount, 100)}"

def seen():
    call = testing.function_call("pay", '{"amount": 5000}', call_id="1")
    model = testing.ScriptedModel([[call], [testing.assistant_message(".")]])
    config = agents.RunConfig(tracing_disabled=True)
    run = agents.Runner.run(agents.Agent("desk", model=model, tools=[pay]), "Go", run_config=config)
    return asyncio.run(run).new_items[1].output
""",
}


@pytest.mark.parametrize("framework", IN_PRODUCTION)
def test_the_result_is_what_the_model_would_see_in_production(project, framework):
    project.write("desk.py", IN_PRODUCTION[framework])
    own = project.run("-c", "import desk; print(desk.seen())", command=sys.executable)
    found, errors = outcomes(project, "desk", "pay amount=5000", "hidden")
    assert found[0] == own.out.strip() == "desk paid 100", errors + own.err
    assert found[1] in ("binding", "target")


@pytest.mark.parametrize("framework", ["langchain", "openai_agents", "pydantic_ai"])
def test_a_call_gives_what_the_real_agent_shows_its_model(project, framework):
    compare = Path(__file__).with_name("parity") / "compare.py"
    run = project.run(compare, framework, command=sys.executable)
    assert run.out.endswith("they agree\n"), run.out + run.err


def test_a_langchain_tool_has_its_graph_around_it(project):
    source = """
        from langchain.tools import ToolRuntime, tool
        from langchain_core.messages import ToolMessage
        from langgraph.types import Command, interrupt

        @tool(description="Check out.")
        def check_out(runtime: ToolRuntime):
            runtime.stream_writer("counting")
            runtime.store.put(("carts",), "last", {})
            text = f"{len(runtime.state['cart'])} to {interrupt('Where to?')}"
            message = ToolMessage(text, tool_call_id=runtime.tool_call_id, artifact={"vat": 1})
            return Command(update={"cart": [], "messages": [message]})
    """
    project.write("desk.py", source)
    project.cases("""
        - {tool: desk.check_out, context: {state: {cart: [1, 2]}}, answers: [York], returns: 2 to}
    """)
    shown = project.run("test").out
    for text in (
        'got "2 to York"',
        "counting",
        'updated with {"cart": []}',
        'artifact is {"vat": 1}',
    ):
        assert text in shown
    run = project.run("invoke", "desk.check_out", "--context", 'state:={"cart": []}')
    assert "the tool asks: Where to?" in run.err


def test_a_langchain_tool_without_an_agent_has_state_for_a_session(project):
    source = """
        import sqlite3
        from langchain.tools import ToolRuntime, tool
        from langchain_core.messages import ToolMessage
        from langgraph.types import Command
        FAKES = {"db": sqlite3.connect(":memory:")}

        @tool(description="Keep a note.")
        def put(text: str, runtime: ToolRuntime):
            runtime.store.put(("notes",), text, {})
            kept = ToolMessage("kept", tool_call_id=runtime.tool_call_id)
            return Command(update={"note": text, "messages": [kept]})

        @tool(description="Read it.")
        def get(runtime: ToolRuntime):
            return [runtime.state.get("note"), len(runtime.store.search(("notes",)))]

        @tool(description="Say whether the fake is the same object.")
        def has_fake(runtime: ToolRuntime): return runtime.state["db"] is FAKES["db"]
    """
    project.write("desk.py", source)
    lines = [':context state:={"note": "tea"}', "get", "put text=milk", "get", ":reset", "get"]
    found, errors = outcomes(project, "desk", *lines, ":provide state=desk:FAKES", "has_fake")
    assert found == [["tea", 0], "kept", ["milk", 1], ["tea", 0], True], errors


def test_a_server_object_judges_its_arguments_and_takes_fakes(project):
    source = """
        from fastmcp import FastMCP
        from fastmcp.dependencies import Depends
        server, FAKE = FastMCP("desk"), ["fake"]

        def connect(): return ["real"]
        def signed_in(db=Depends(connect)): return db[0]

        @server.tool(annotations={"readOnlyHint": True})
        def whoami(n: int, user=Depends(signed_in)) -> str: return user * n
    """
    project.write("desk.py", source)
    lines = ['whoami n:="2"', ":provide db=desk:FAKE", "whoami n=1", ":bind user=al", "whoami n=1"]
    found, errors = outcomes(project, "desk", *lines)
    assert found == ["realreal", "fake", "al"], errors


def overlapping_calls(function, *calls):
    async def call(n, user):
        return await function.invoke(aifn.AIFunctionArguments({"n": n}, context={"user": user}))

    async def all_at_once():
        return await asyncio.gather(*(call(*each) for each in calls), return_exceptions=True)

    return asyncio.run(all_at_once())


@pytest.mark.parametrize("is_async", [False, True])
def test_overlapping_calls_of_a_langchain_tool_keep_their_own_context_and_errors(is_async):
    from langchain_core.tools import InjectedToolArg, tool

    from aifn_frameworks.langchain import adapt

    def who(n: int, user: Annotated[str, InjectedToolArg]):
        """Who."""
        return [n, user]

    async def who_async(n: int, user: Annotated[str, InjectedToolArg]):
        """Who."""
        return [n, user]

    function = adapt(original := tool(who_async if is_async else who))
    ann, bob, refused = overlapping_calls(function, (1, "ann"), (2, "bob"), ("x", "eve"))
    assert (ann, bob, type(refused)) == ([1, "ann"], [2, "bob"], aifn.ArgumentError)
    assert "_run" not in vars(original)


def test_overlapping_calls_of_a_server_object_keep_their_own_fakes():
    from fastmcp import FastMCP
    from fastmcp.dependencies import Depends

    from aifn_frameworks.servers import adapt

    server, signed_in = FastMCP("desk"), Depends(lambda: "real")

    @server.tool
    async def who(n: int, user: str = signed_in) -> str:
        await asyncio.sleep(n / 100)
        return user

    with contextlib.closing(SharedResources()) as keep:
        [function] = adapt(server, keep)
        users = overlapping_calls(function, (1, "ann"), (3, "bob"), (2, "ann"))
        assert users == ["ann", "bob", "ann"]
        assert function.invoke_sync({"n": 0}) == "real"


def test_an_exported_tools_content_takes_each_frameworks_form():
    import agents
    import pydantic_ai as ai
    from agents import testing
    from pydantic_ai.models.test import TestModel

    def chart():
        return [aifn.TextContent("Sales"), aifn.DataContent(b"hi", "image/png")]

    function = aifn.create(chart)
    call = {"type": "tool_call", "name": "chart", "args": {}, "id": "c"}
    text, image = aifn_frameworks.to_langchain(function).invoke(call).content
    assert (text["text"], image["type"], image["base64"]) == ("Sales", "image", "aGk=")

    run = asyncio.run(
        ai.Agent(TestModel(), tools=[aifn_frameworks.to_pydantic_ai(function)]).run("Go")
    )
    text, image = run.all_messages()[2].parts[0].content
    assert (text, image.data, image.media_type) == ("Sales", b"hi", "image/png")

    script = [
        [testing.function_call("chart", "{}", call_id="c")],
        [testing.assistant_message("Ok")],
    ]
    tools = [aifn_frameworks.to_openai_agents(function)]
    agent = agents.Agent("desk", model=testing.ScriptedModel(script), tools=tools)
    run = asyncio.run(
        agents.Runner.run(agent, "Go", run_config=agents.RunConfig(tracing_disabled=True))
    )
    text, image = run.new_items[1].output
    assert (text.text, image.image_url) == ("Sales", "data:image/png;base64,aGk=")
