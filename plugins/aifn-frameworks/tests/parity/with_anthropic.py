import json

import anthropic
import desk
import httpx2
from anthropic import beta_async_tool, beta_tool
from anthropic.lib.tools import ToolError

LACKS = ["count", "body"]


def refuse():
    """Refuse."""
    raise ToolError("no such order")


def chart():
    """Draw."""
    source = {"type": "base64", "media_type": "image/png", "data": desk.PNG_TEXT}
    return [{"type": "text", "text": "Sales"}, {"type": "image", "source": source}]


tools = [*map(beta_tool, [*desk.PLAIN, refuse, chart]), beta_async_tool(desk.wait)]


async def production(calls):
    [(name, arguments)], seen = calls, []

    def answer(request):
        messages = json.loads(request.content)["messages"]
        content = [{"type": "tool_use", "id": "1", "name": name, "input": arguments}]
        if len(messages) > 1:
            seen.append(_seen(messages[-1]["content"][0]))
            content = [{"type": "text", "text": "Done."}]
        reason = "end_turn" if seen else "tool_use"
        message = {"role": "assistant", "content": content, "stop_reason": reason, "usage": {}}
        return httpx2.Response(200, json=message)

    transport = httpx2.MockTransport(answer)
    request = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Go"}]}
    if name == "wait":
        http = httpx2.AsyncClient(transport=transport)
        client = anthropic.AsyncAnthropic(api_key="none", http_client=http)
        await client.beta.messages.tool_runner(tools=tools[-1:], **request).until_done()
    else:
        client = anthropic.Anthropic(api_key="none", http_client=httpx2.Client(transport=transport))
        client.beta.messages.tool_runner(tools=tools[:-1], **request).until_done()
    return seen


def _seen(result):
    content = result.get("content") or ""
    if isinstance(content, str):
        return desk.Seen(content, failed=result.get("is_error", False))
    if not all(isinstance(block, dict) for block in content):  # The API takes only blocks.
        return desk.Seen(str(content), failed=True)
    images = [desk.data_in("," + each["source"]["data"]) for each in content if "source" in each]
    return desk.Seen("".join(each.get("text", "") for each in content), images)
