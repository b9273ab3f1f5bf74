"""The clients and the command, through the real SDKs, against scripted servers on loopback."""

import asyncio
import json
import socket
from decimal import Decimal

import pexpect
import pytest
import yaml
from providers import KINDS, REASONING, completions, messages, pieces, reply, responses

import aifn
from aifn import chat
from support import AIFN, WINDOWS, needs_posix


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


@needs_posix("pseudo-terminals")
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
        cause = ".*refused.*" if WINDOWS else "Connection refused"
        with pytest.raises(aifn.AifnError, match=rf"^cannot connect to .*: {cause}$"):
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


def events_of(kind, text, *calls, **changes):
    """Give a reply's events, with some text in their JSON replaced."""
    write = {"openai": responses, "openai-chat": completions, "anthropic": messages}[kind]
    written = json.dumps([*write(text, calls, False)])
    for old, new in changes.values():
        assert old in written
        written = written.replace(old, new)
    return json.loads(written)


@pytest.mark.parametrize(
    ("kind", "old", "new", "reason"),
    [
        ("openai-chat", 'reason": "tool_calls"', 'reason": "content_filter"', "content filter"),
        ("openai-chat", '"reasoning_content"', '"refusal"', "sealed"),
        (
            "openai",
            '"status": "completed"',
            '"status": "incomplete", "incomplete_details": {"reason": "content_filter"}',
            "content filter",
        ),
        ("openai", '"output_text", "text"', '"refusal", "refusal"', "Well"),
        (
            "anthropic",
            'reason": "tool_use"',
            'reason": "refusal", "stop_details": {"explanation": "Unsafe."}',
            "declined: Unsafe.",
        ),
        ("anthropic", 'reason": "tool_use"', 'reason": "schema_enforcement_failed"', "discarded"),
    ],
)
def test_a_refusal_has_its_reason_and_is_neither_run_nor_sent_back(server, kind, old, new, reason):
    response = converse(server, kind, [events_of(kind, "Well", ("pay", ""), one=(old, new))], pay)
    assert reason in response.refusal
    assert (response.messages, len(server.requests)) == ([], 1)


def test_streamed_lists_are_merged(server):
    def chunk(**delta):
        return {"choices": [{"index": 0, "delta": delta}]}

    thoughts = [{"type": "reasoning.text", "index": 0, "text": text} for text in ("a", "b")]
    sealed = {"type": "reasoning.encrypted", "index": 0, "data": "x"}
    first = [chunk(reasoning_details=[each]) for each in (*thoughts, sealed, sealed)]
    first += [chunk(content=[{"type": "text", "text": "One "}]), chunk(content="moment.")]
    first += events_of("openai-chat", "", ("pay", ""))
    response = converse(server, "openai-chat", [first, reply("Done.")], pay)
    assert response.messages[0].text == "One moment."
    sent_back = server.requests[1]["messages"][2]["reasoning_details"]
    assert sent_back == [thoughts[0] | {"text": "ab"}, sealed, sealed]


def test_reasoning_with_nothing_after_it_is_not_replayed(server, project):
    server.script += [reply("", is_cut=True), reply("Hello.")]
    project.run(*command(server, "openai"), stdin="One.\nTwo.\n")
    assert REASONING not in server.requests[1]["input"]


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        (
            "openai",
            '"input_tokens": 5',
            '"input_tokens": 9, "input_tokens_details": {"cached_tokens": 4}',
        ),
        (
            "openai-chat",
            '_tokens": 5',
            '_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}',
        ),
        ("anthropic", '"input_tokens": 5', '"input_tokens": 5, "cache_read_input_tokens": 4'),
    ],
)
def test_usage_counts_cached_tokens(server, kind, old, new):
    assert converse(server, kind, [events_of(kind, "Hi", one=(old, new))]).usage == chat.Usage(
        9, 2, 4
    )


def test_two_modules_may_share_a_name_and_json_has_the_calls(server, project):
    for name in "ab":
        project.write(f"{name}.py", f"def who() -> str: return {name!r}")
    server.script += [reply("", ("b_who", "{}")), reply("OK")]
    flags = ["--model", "openai:m", "--base-url", server.url, "--prompt", "Go", "--json"]
    calls = project.run("chat", "a.who", "b.who", *flags).json["result"]["calls"]
    assert calls == [{"tool": "b_who", "args": {}, "result": "b"}]


@pytest.mark.parametrize(
    ("kind", "sent"),
    [("openai", "required"), ("openai-chat", "required"), ("anthropic", {"type": "any"})],
)
def test_a_tool_mode_is_sent_in_the_providers_form(server, kind, sent):
    async def run():
        model = aifn.Host.load().chat_client(f"{kind}:m", base_url=server.url)
        options = chat.ChatOptions(tools=[aifn.create(pay)], tool_mode="required")
        await model.get_response([chat.ChatMessage("user", "Go.")], options)
        await model.aclose()

    server.script.append(reply("", ("pay", "{}")))
    asyncio.run(run())
    assert server.requests[0]["tool_choice"] == sent
