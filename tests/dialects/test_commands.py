"""`schema --dialect`, `invoke --dialect`, `--call`, `--reply` and `check`."""

import json
import warnings

import pytest
from provider_types import bedrock_accepts, survives
from pydantic import TypeAdapter

import aifn
from aifn import dialects
from aifn.dialects.checking import rule_names
from aifn.dialects.dialect import calls_in
from support import REPOSITORY

TOOLS = '''
from typing import Annotated
from pydantic import BaseModel, Field
import aifn

def tally(counts: dict[str, int], at: tuple[int, str], scale: int = 2) -> str:
    "Tally."
    return repr((counts, at, scale))

class Tree(BaseModel):
    kids: list["Tree"]
def climb(tree: Tree): "Climb."

@aifn.tool(name="my.tool")
def dotted(top: Annotated[int, Field(alias="$top")]): "Dots."

def sloppy(anything, name: str = None):
    """Args:
        nmae: Misspelt.
    """
def silent(): raise KeyError("inner secret")
'''
WIRES = [each.wire for each in dialects.BUILT_IN.values()]
ARGUMENTS = {"sku": "A1", "quantity": 2}
CALLS = {
    "openai": lambda name, arguments: {
        "choices": [
            {
                "finish_reason": "tool_calls",
                "message": {
                    "function_call": None,
                    "tool_calls": [
                        {
                            "id": "c1",
                            "type": "function",
                            "function": {"name": name, "arguments": json.dumps(arguments)},
                        }
                    ],
                },
            }
        ]
    },
    "openai-responses": lambda name, arguments: {
        "type": "function_call",
        "id": "fc",
        "call_id": "c1",
        "name": name,
        "arguments": json.dumps(arguments),
    },
    "anthropic": lambda name, arguments: {
        "role": "assistant",
        "content": [
            {"type": "text", "text": "Let me see."},
            {"type": "tool_use", "id": "c1", "name": name, "input": arguments},
        ],
    },
    "gemini": lambda name, arguments: {
        "parts": [{"functionCall": {"id": "c1", "name": name, "args": arguments}}]
    },
    "gemini-interactions": lambda name, arguments: {
        "id": "i1",
        "status": "requires_action",
        "steps": [{"type": "function_call", "id": "c1", "name": name, "arguments": arguments}],
    },
    "bedrock": lambda name, arguments: {
        "output": {
            "message": {
                "role": "assistant",
                "content": [{"toolUse": {"toolUseId": "c1", "name": name, "input": arguments}}],
            }
        },
        "stopReason": "tool_use",
    },
    "mcp": lambda name, arguments: {
        "jsonrpc": "2.0",
        "id": "c1",
        "method": "tools/call",
        "params": {"name": name, "arguments": arguments},
    },
}


@pytest.fixture
def tools(project):
    project.write("tools.py", TOOLS)
    return project


@pytest.fixture(scope="module")
def reply_types():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import anthropic.types
        import mcp.types
        import openai.types.chat
        from google.genai import interactions
        from google.genai import types as gemini
        from openai.types.responses.response_input_item_param import FunctionCallOutput

    chat = TypeAdapter(openai.types.chat.ChatCompletionMessageParam)
    block = TypeAdapter(anthropic.types.ToolResultBlockParam)
    return {
        "openai": lambda m: [chat.validate_python(x) for x in (m if type(m) is list else [m])],
        "openai-responses": TypeAdapter(FunctionCallOutput).validate_python,
        "anthropic": lambda m: list(block.validate_python(m["content"][0])["content"]),
        "gemini": lambda m: gemini.Content.model_validate_json(json.dumps(m)),
        "gemini-interactions": lambda m: survives(interactions.FunctionResultStep, m),
        "bedrock": lambda m: bedrock_accepts("Message", m),
        "mcp": lambda m: mcp.types.CallToolResult.model_validate(m["result"]),
    }


@pytest.mark.parametrize("provider", CALLS)
def test_a_pasted_call_is_run_and_answered_in_its_providers_form(project, provider, reply_types):
    for name, arguments, code, text in [
        ("quote", ARGUMENTS, 0, "2.00"),
        ("quote", {"sku": 1}, 3, "sku: expected a string"),
        ("sales_chart", {}, 0, "iVBORw0KGgo"),
    ]:
        pasted = json.dumps(CALLS[provider](name, arguments))
        run = project.run("invoke", "shop", "--call", "-", "--reply", stdin=pasted)
        assert (run.code, text in run.out, '"c1"' in run.out) == (code, True, True)
        reply_types[provider](run.json)


@pytest.mark.parametrize("provider", CALLS)
def test_a_pdf_reaches_the_model_as_a_document(provider, reply_types):
    [(wire, call)] = calls_in(CALLS[provider]("read", {}), WIRES)
    pdf = aifn.DataContent(b"%PDF-1.4", "application/pdf")
    reply = wire.reply(
        call, [aifn.TextContent("Here."), pdf], aifn.create(lambda: None, name="read")
    )
    reply_types[provider](reply)
    assert (pdf.base64 in json.dumps(reply), "image" in json.dumps(reply)) == (True, False)


@pytest.mark.parametrize(
    ("provider", "ending"),
    [
        ("anthropic", {"stop_reason": "model_context_window_exceeded"}),
        ("bedrock", {"stopReason": "model_context_window_exceeded"}),
        ("bedrock", {"stopReason": "max_tokens"}),
        ("gemini-interactions", {"status": "incomplete"}),
        ("openai-responses", {"status": "incomplete"}),
    ],
)
def test_a_reply_that_was_cut_off_is_refused(provider, ending):
    with pytest.raises(aifn.ArgumentError, match="is not whole"):
        list(calls_in(CALLS[provider]("quote", {}) | ending, WIRES))


@pytest.mark.parametrize(
    ("pasted", "dialect"),
    [
        ({"name": "f", "input": {}}, "anthropic"),
        ({"name": "f", "args": {}}, "gemini"),
        ({"name": "f", "arguments": {}}, "mcp"),
        ({"name": "f", "arguments": "{}"}, "openai"),
        ({"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}}, "openai"),
        ({"type": "tool_call", "id": "c", "name": "f", "args": {}}, None),
        ({"type": "mcp_call", "id": "c", "name": "f", "arguments": "{}"}, None),
        ({"type": "other_call", "call_id": "c", "name": "f", "arguments": "{}"}, None),
        ({"callId": "c", "name": "f", "arguments": {}}, None),
        ({"invocation": {"name": "f", "input": {}}}, None),
    ],
)
def test_a_call_in_an_unknown_format_is_not_taken_for_another_providers(pasted, dialect):
    found = [type(wire) for wire, _ in calls_in(pasted, WIRES)]
    assert found == ([type(dialects.get(dialect).wire)] if dialect else [])


def test_an_exceptions_text_is_not_sent_to_the_model(tools):
    pasted = json.dumps(CALLS["anthropic"]("silent", {}))
    run = tools.run("invoke", "tools.silent", "--call", "-", "--reply", stdin=pasted)
    assert (run.code, run.json["content"][0]["is_error"]) == (1, True)
    assert ("inner secret" in run.out, "inner secret" in run.err) == (False, True)


@pytest.mark.parametrize(
    ("pasted", "code", "message"),
    [
        (ARGUMENTS, 3, "no tool call in it"),
        (CALLS["mcp"]("qoute", {}), 2, 'did you mean "quote"'),
        ([CALLS["mcp"]("view_cart", {})] * 2, 2, "keep one call"),
        (CALLS["anthropic"]("view_cart", {}) | {"stop_reason": "max_tokens"}, 3, "is not whole"),
        ({"name": "quote", "arguments": '{"sku": "A'}, 3, "invalid JSON"),
        (CALLS["openai"]("quote", {"sku": "A1", "quantity": None}), 3, "--dialect openai-strict"),
        (CALLS["mcp"]("refund", {"order_id": 1, "amount": 1}), 2, "requires approval"),
    ],
)
def test_a_pasted_call_that_cannot_be_run_says_why(project, pasted, code, message):
    run = project.run("invoke", "shop", "--call", "-", stdin=json.dumps(pasted))
    assert (run.code, message in run.err) == (code, True), run.err


def test_arguments_come_back_under_any_marshaller(tools):
    items = ["counts[0].key=a", "counts[0].value=1", "at.item_1=3", "at.item_2=7", "scale:=null"]
    flags = ["--dialect", "openai-strict", "--arg-marshaller", "strict"]
    assert tools.run("invoke", "tools.tally", *items, *flags).result == "({'a': 1}, (3, '7'), 2)"


def test_schema_prints_a_payload_or_says_why_not(tools):
    assert tools.run("schema", "shop.quote", "--dialect", "openai-strict").result["function"][
        "strict"
    ]
    assert len(tools.run("schema", "shop", "--dialect", "mcp").result) == 11
    assert '"input_schema"' in tools.run("repl", "shop", stdin=":schema quote anthropic").err
    run = tools.run("schema", "tools.climb", "--dialect", "gemini-openapi")
    assert (run.code, run.out, "cannot be expressed" in run.err) == (2, "", True)


def test_a_plugin_adds_a_dialect(project):
    project.write("mine.py", "def aifn_dialects(): return {'bare': lambda f: {'n': f.name}}")
    flags = ["--plugin", "mine.py", "--dialect", "bare"]
    assert project.run("schema", "shop.quote", *flags).result == {"n": "quote"}
    assert project.run("check", "shop.quote", *flags).code == 0


def findings(run, severity):
    found = run.json["result"]["findings"]
    return {(f["dialect"], f["rule"], f["path"]) for f in found if f["severity"] == severity}


def test_check_finds_what_is_rejected_what_hurts_and_what_is_rewritten(tools):
    names = ["tools.tally", "tools.climb", "tools.dotted", "tools.sloppy", "tools.silent"]
    run = tools.run("check", *names, "--dialect=anthropic-strict", "--dialect=mcp", "--json")
    assert run.code == 1
    assert findings(run, "error") == {
        ("anthropic-strict", "recursion", "arguments.tree.kids[]"),
        ("anthropic-strict", "tool-name", ""),
        ("anthropic-strict", "property-name", "arguments.$top"),
    }
    assert findings(run, "warning") == {
        (None, "no-description", ""),
        (None, "untyped", "arguments.anything"),
        (None, "stray-documentation", "arguments.nmae"),
        (None, "bad-default", "arguments.name"),
    }
    assert {rule for _, rule, _ in findings(run, "rewritten")} == {
        "dictionary",
        "tuple",
        "any-value",
    }
    assert run.json["result"]["tools"]["tools.climb"] == {"anthropic-strict": "error", "mcp": "ok"}


def test_check_counts_over_the_request_and_rules_can_be_switched_off(project):
    lines = (f"def t{n}(a: int = 1, b: int | None = None): 'Do.'" for n in range(21))
    project.write("many.py", "\n".join([*lines, "def quote(): 'Do.'"]))
    command = ["check", "many", "shop.quote", "--json"]
    rules = ["name-clash", "optional-count", "tool-count", "union-count"]
    run = project.run(*command)
    assert [rule for _, rule, _ in findings(run, "error")] == rules[:1]
    assert sorted(rule for _, rule, _ in findings(run, "warning")) == rules[1:]
    command += ["--dialect", "anthropic-strict"]
    assert sorted(rule for _, rule, _ in findings(project.run(*command), "error")) == rules
    project.write("pyproject.toml", f"[tool.aifn.check]\nignore = {rules}")
    assert project.run(*command).code == 0
    project.write("pyproject.toml", "[tool.aifn.check]\nignore = ['tool-cuont']")
    assert project.run(*command).code == 2


def test_openais_limits_of_depth_and_size():
    deep = {"type": "string"}
    for _ in range(11):
        deep = {"type": "object", "properties": {"a": deep}}
    wide = {"properties": {"a": {"enum": [str(n) for n in range(1001)]}}}
    for schema, rule in ((deep, "depth"), (wide, "size"), (deep["properties"]["a"], None)):
        function = aifn.AIFunctionDeclaration("t", json_schema=schema)
        _, found = dialects.get("openai-strict").assess(function)
        assert [each.rule for each in found if each.severity == "error"] == [rule] * bool(rule)


def test_the_shop_passes_everywhere(project):
    assert project.run("check", "shop").out.splitlines()[-1].startswith("0 errors, 0 warnings")


def test_each_rule_is_in_the_manual():
    manual = (REPOSITORY / "docs/reference/dialects.md").read_text(encoding="utf-8")
    assert [n for n in rule_names([*dialects.BUILT_IN.values()]) if f"`{n}`" not in manual] == []
