"""A plugin's own MCP session, which need not inherit from `McpSession`."""

import contextlib

import pytest

from aifn import ToolError
from aifn.remote import McpSession, McpTools


class Minimal:
    async def list_tools(self, cursor):
        return {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}

    async def call_tool(self, name, arguments):
        text = arguments["text"]
        return {"content": [{"type": "text", "text": text}], "isError": "by zero" in text}


class Inheriting(Minimal, McpSession):
    pass


class Complete(Minimal):
    async def request(self, method, params):
        return {"prompts": [{"name": "greet"}]}

    def take_breaches(self):
        return ["it wrote noise"]

    def error_output(self):
        return "a traceback"


def tools_of(session):
    return contextlib.closing(McpTools(lambda: contextlib.nullcontext(session)))


@pytest.mark.parametrize("session", [Minimal(), Inheriting()])
def test_a_session_needs_only_to_list_and_call_tools(session):
    with tools_of(session) as tools:
        (echo,) = tools.functions()
        assert echo.invoke_sync({"text": "hello"}) == "hello"
        assert tools.aifn_tool("prompts/list") == []
        with pytest.raises(ToolError) as crash:
            echo.invoke_sync({"text": "division by zero"})
    assert crash.value.output == ""


def test_the_optional_methods_are_used_where_a_session_has_them(caplog):
    with tools_of(Complete()) as tools:
        (prompts,) = tools.aifn_tool("prompts/list")
        assert prompts.invoke_sync() == [{"name": "greet"}]
        with pytest.raises(ToolError) as crash:
            tools.functions()[0].invoke_sync({"text": "division by zero"})
    assert crash.value.output == "a traceback"
    assert "echo: it wrote noise" in caplog.text
