"""The agent is a separate program, which talks to the SDK's MCP server in this process."""

import desk
from claude_agent_sdk import create_sdk_mcp_server, tool
from mcp.shared.memory import create_connected_server_and_client_session

import aifn

LACKS = ["count", "body"]
MORE = [([("bare", {})], aifn.ResultError), ([("textless", {})], aifn.ResultError)]


def _text(text):
    return {"content": [{"type": "text", "text": text}]}


def _tool(name, schema, answer):
    async def handler(given):
        return answer(**given)

    return tool(name, "A tool.", schema)(handler)


GREETING = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "greeting": {"type": "string"}},
    "required": ["name"],
}
IMAGE = {"type": "image", "data": desk.PNG_TEXT, "mimeType": "image/png"}
OWN = [
    _tool("ship", {"address": dict}, lambda address: _text(desk.ship(address))),
    _tool("greet", GREETING, lambda **given: _text(desk.greet(**given))),
    _tool("share", {"people": int}, lambda people: _text(desk.share(people))),
    _tool("give", {"kind": str}, desk.give),
    _tool("refuse", {}, lambda: _text("no such order") | {"is_error": True}),
    _tool("chart", {}, lambda: {"content": [IMAGE]}),
    _tool("wait", {"name": str}, lambda name: _text(f"waited for {name}")),
    _tool("bare", {}, lambda: "text"),
    _tool("textless", {}, lambda: {"content": [{"type": "text"}]}),
]
tools = create_sdk_mcp_server("desk", tools=OWN)


async def production(calls):
    server = create_sdk_mcp_server("desk", tools=OWN)["instance"]
    async with create_connected_server_and_client_session(server) as client:
        result = await client.call_tool(*calls[0])
    text = "".join(getattr(each, "text", "") for each in result.content)
    images = [desk.data_in("," + each.data) for each in result.content if each.type == "image"]
    return [desk.Seen(text, images, result.isError)]
