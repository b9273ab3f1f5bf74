"""The clients and the command, through the real SDKs, against scripted servers on loopback."""

import asyncio
import http.server
import json
import socket
import threading
from decimal import Decimal

import pexpect
import pytest
import yaml

import aifn
from aifn import chat
from support import AIFN

KEY = "key-0123456789abcdef"
KINDS = ["openai", "openai-chat", "anthropic"]


def pieces(text):
    return [text[start : start + 3] for start in range(0, len(text), 3)]


def completions(text, calls, is_cut):
    deltas = [{"role": "assistant", "reasoning_content": "sea"}, {"reasoning_content": "led"}]
    deltas += [{"content": piece} for piece in pieces(text)]
    for index, (name, _) in enumerate(calls):
        deltas.append(
            {"tool_calls": [{"index": index, "id": f"c{index}", "function": {"name": name}}]}
        )
    for index, (_, arguments) in reversed([*enumerate(calls)]):
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": p}}]}
            for p in pieces(arguments)
        ]
    yield from ({"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
    reason = "length" if is_cut else "tool_calls" if calls else "stop"
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
    yield {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}


REASONING = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "sealed"}


def responses(text, calls, is_cut):
    yield from ({"type": "response.output_text.delta", "delta": piece} for piece in pieces(text))
    said = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text}],
    }
    output = [REASONING, *[said] * bool(text)] + [
        {
            "type": "function_call",
            "id": f"fc{n}",
            "call_id": f"c{n}",
            "name": name,
            "arguments": arguments,
        }
        for n, (name, arguments) in enumerate(calls)
    ]
    status, usage = "incomplete" if is_cut else "completed", {"input_tokens": 5, "output_tokens": 2}
    yield {
        "type": f"response.{status}",
        "response": {"status": status, "output": output, "usage": usage},
    }


def messages(text, calls, is_cut):
    yield {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 5}}}
    thought = [
        {"type": "thinking_delta", "thinking": "hm"},
        {"type": "signature_delta", "signature": "sealed"},
    ]
    blocks = [
        ({"type": "thinking", "thinking": ""}, thought),
        ({"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in pieces(text)]),
    ]
    for index, (name, arguments) in enumerate(calls):
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in ["", *pieces(arguments)]]
        blocks.append(({"type": "tool_use", "id": f"c{index}", "name": name, "input": {}}, deltas))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    reason = "max_tokens" if is_cut else "tool_use" if calls else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 2}}
    yield {"type": "message_stop"}


def reply(text="", *calls, is_cut=False, dropped_events=0):
    return text, calls, is_cut, dropped_events


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(
            json.loads(self.rfile.read(int(self.headers["content-length"])))
        )
        answer = self.server.script.pop(0)
        if isinstance(answer, int):
            status, kind = answer, "application/json"
            body = json.dumps({"error": {"message": f"No,\nsaid the server to {KEY}."}})
        else:
            events = [*globals()[self.path.rpartition("/")[2]](*answer[:3])]
            events = events[: len(events) - answer[3]]
            names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
            status, kind = 200, "text/event-stream"
            body = "".join(
                f"{n}data: {json.dumps(e)}\n\n" for n, e in zip(names, events, strict=True)
            )
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.requests = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def converse(server, kind, script, *tools, **options):
    async def run():
        model = aifn.Host.load().chat_client(f"{kind}:m", base_url=server.url, **options)
        history = [chat.ChatMessage("system", "Be brief."), chat.ChatMessage("user", "Go.")]
        offered = chat.ChatOptions(tools=[*map(aifn.create, tools)])
        try:
            return await chat.FunctionInvokingChatClient(model).get_response(history, offered)
        finally:
            await model.aclose()

    server.script += script
    return asyncio.run(run())


def pay(amount: Decimal = Decimal(1)):
    return amount


def picture():
    return aifn.DataContent(b"hi", "image/png")


@pytest.mark.parametrize("kind", KINDS)
def test_parallel_calls_in_fragments_with_a_retry(server, kind):
    calls = ("picture", ""), ("pay", '{"amount": 12345678901234567.89}')
    streamed = []
    script = [429, reply("Let me see.", *calls), reply("Done.")]
    response = converse(server, kind, script, pay, picture, on_text=streamed.append)
    assert [each.result for each in response.messages[1].results] == [
        picture(),
        "12345678901234567.89",
    ]
    assert ([*filter(None, streamed)], response.usage) == (
        pieces("Let me see.") + pieces("Done."),
        chat.Usage(10, 4),
    )

    last = server.requests[-1]
    assert "aGk=" in json.dumps(last)
    if kind == "openai":
        assert last["input"][2] == REASONING
        assert [item["call_id"] for item in last["input"][-4:]] == ["c0", "c1", "c0", "c1"]
    elif kind == "openai-chat":
        assert last["messages"][2]["reasoning_content"] == "sealed"
        assert [m.get("tool_call_id", m["role"]) for m in last["messages"][3:]] == [
            "c0",
            "c1",
            "user",
        ]
    else:
        _, assistant, results = last["messages"]
        assert assistant["content"][0] == {
            "type": "thinking",
            "thinking": "hm",
            "signature": "sealed",
        }
        assert [block["tool_use_id"] for block in results["content"]] == ["c0", "c1"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "first",
    [
        reply("", ("pay", '{"amount": 12'), is_cut=True),
        reply("", ("pay", ""), is_cut=True),
        reply("", ("pay", '{"amount": 1,}')),
        reply("", ("pay", ""), dropped_events=2),
    ],
    ids=["cut", "cut before it began", "malformed", "stream ended early"],
)
def test_arguments_that_may_not_be_whole_never_run_the_tool(server, kind, first):
    ran = []

    def pay(amount: int = 1):
        ran.append(amount)

    response = converse(server, kind, [first, reply("Sorry.")], pay)
    assert ran == []
    assert response.is_cut_off or response.messages[1].results[0].is_error


@pytest.mark.parametrize("kind", KINDS)
def test_the_strict_dialect_goes_both_ways(server, kind):
    def tally(counts: dict[str, int]):
        return sum(counts.values())

    script = [reply("", ("tally", '{"counts": [{"key": "a", "value": 2}]}')), reply("Two.")]
    assert converse(server, kind, script, tally, strict=True).messages[1].results[0].result == 2
    assert '"strict": true' in json.dumps(server.requests[0]["tools"])


def command(server, kind, *more):
    return ["chat", "shop", "--model", f"{kind}:m", "--base-url", server.url, *more]


REFUND = "refund", '{"order_id": 1, "amount": 4.90}'


def test_the_command_shows_and_saves_the_calls(server, project):
    calls = ("quote", '{"sku": "A1"}'), ("quote", "{}"), REFUND
    server.script += [reply("One moment.", *calls), reply("It costs 1.00."), reply("Bye.")]
    flags = ["--context", "user_id=7", "--save", "a.aifn.yaml"]
    run = project.run(*command(server, "anthropic", *flags), stdin="How much?\nThanks.\n")
    assert (run.code, run.out) == (0, "One moment.\nIt costs 1.00.\nBye.\n")
    assert '→ quote {"sku": "A1"}\n← {"unit_price": "1.00"' in run.err
    assert '→ refund {"order_id": 1, "amount": 4.90}\n✗ This call needs a person' in run.err
    assert len(yaml.safe_load((project.root / "a.aifn.yaml").read_text())["cases"]) == 2
    assert project.run("test").code == 0


def test_calls_that_share_state_are_saved_as_steps(server, project):
    server.script += [reply("", ("add_to_cart", '{"sku": "A1"}'), ("view_cart", "")), reply("OK")]
    flags = ["--prompt", "Go", "--save", "a.aifn.yaml", "--json"]
    assert project.run(*command(server, "openai", *flags)).result["result"]["text"] == "OK"
    assert project.run("test").out.endswith("\n1 passed\n")


def test_a_person_is_asked_before_a_refund(server, project):
    server.script += [reply("", REFUND), reply("Refunded.")]
    words = command(server, "openai-chat", "--context", "user_id=7", "--prompt", "Go")
    with pexpect.spawn(AIFN, words, env=project.environment(), encoding="utf-8") as child:
        child.expect_exact("[y/N]")
        child.sendline("y")
        child.expect_exact('"refunded": "4.90"')
        child.expect(pexpect.EOF)


@pytest.mark.parametrize("kind", KINDS)
def test_each_fault_is_one_line_without_the_key(server, project, kind):
    server.script.append(401)
    run = project.run(*command(server, kind, "--prompt", "Go"))
    reason = "answered 401: No, said the server to **********."
    assert run.err == f"error: 127.0.0.1:{server.server_port} {reason}\n"
    assert run.code == 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_key_and_a_refused_connection(server, kind, monkeypatch):
    with socket.socket() as unheard:  # The port is ours, and nothing listens on it.
        unheard.bind(("127.0.0.1", 0))
        server.url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(aifn.AifnError, match=r"^cannot connect to .*: Connection refused$"):
            converse(server, kind, [])
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(aifn.AifnError, match=r"^there is no API key; set \w+_API_KEY$"):
        aifn.Host.load().chat_client(f"{kind}:m")


def test_a_plugin_adds_a_client(project):
    source = "def aifn_chat_clients(): return {'say': lambda name: ScriptedChatClient([name])}"
    project.write("mine.py", f"from aifn.chat import ScriptedChatClient\n{source}")
    flags = ["--plugin", "mine.py", "--model", "say:hello", "--prompt", "Go"]
    assert project.run("chat", "shop", *flags).out == "hello\n"
