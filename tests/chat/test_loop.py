"""The function-invoking loop, under a scripted model."""

import asyncio
import threading

import pytest

import aifn
from aifn.chat import (
    ChatMessage,
    ChatOptions,
    ChatResponse,
    FunctionCallContent,
    FunctionInvokingChatClient,
    ScriptedChatClient,
    Usage,
    current_context,
)

ASK = ChatMessage("user", "Go.")


def call(name, id="c", **arguments):
    return FunctionCallContent(id, name, arguments)


def converse(replies, *tools, options=None, **settings):
    model = ScriptedChatClient(replies)
    functions = [aifn.create(tool) if callable(tool) else tool for tool in tools]
    client = FunctionInvokingChatClient(model, **settings)
    response = asyncio.run(
        client.get_response(iter([ASK]), options or ChatOptions(tools=functions))
    )
    return response, model


def told(response):
    return [each.result for message in response.messages for each in message.results]


def add(a: int, b: int = 1):
    return a + b


def boom(text: str = "inner secret"):
    raise ValueError(text)


def test_rounds_give_calls_results_and_an_answer_with_the_usage_summed():
    def reply(*contents):
        return ChatResponse([ChatMessage("assistant", contents)], Usage(3, 1))

    replies = [
        reply(call("add", "x", a=1), call("add", "y", a=2)),
        reply(call("add", a=3)),
        reply("4"),
    ]
    response, model = converse(replies, add)
    assert [m.role for m in response.messages] == [
        "assistant",
        "tool",
        "assistant",
        "tool",
        "assistant",
    ]
    assert [(r.call_id, r.result) for r in response.messages[1].results] == [("x", 2), ("y", 3)]
    assert (response.text, response.usage) == ("4", Usage(9, 3))
    assert [len(request.messages) for request in model.requests] == [1, 3, 5]


@pytest.mark.parametrize("others", [[], [{"type": "web_search"}]])
def test_the_request_after_the_last_round_keeps_the_tools_and_forbids_calls(others):
    options = ChatOptions(tools=[aifn.create(add), *others], tool_mode="auto")
    response, model = converse([[call("add", a=1)]] * 3, options=options, max_iterations=2)
    assert (told(response), len(response.messages[-1].calls)) == ([2, 2], 1)
    assert model.requests[-1].options == ChatOptions(tools=options.tools, tool_mode="none")
    assert (len(options.tools), options.tool_mode) == (1 + len(others), "auto")


@pytest.mark.parametrize("settings", [{"max_iterations": 0}, {"max_consecutive_errors": -1}])
def test_impossible_limits_are_refused(settings):
    with pytest.raises(ValueError, match="at least"):
        FunctionInvokingChatClient(ScriptedChatClient([]), **settings)


def test_the_model_is_told_only_what_it_can_act_on():
    def polite():
        raise aifn.ToolError("no such order")

    def nested():
        aifn.create(add).invoke_sync({"a": "inner secret"})

    def leaves():
        raise SystemExit("inner secret")

    calls = [call(name) for name in ("boom", "nested", "leaves", "polite", "add", "nope")]
    response, _ = converse([calls, "OK"], boom, nested, leaves, polite, add)
    assert told(response)[:4] == [*["The tool failed."] * 3, "no such order"]
    assert "a: missing" in told(response)[4]
    assert "'nope'" in told(response)[5]
    assert isinstance(response.messages[1].results[0].exception, ValueError)
    response, _ = converse([calls[:1], "OK"], boom, include_detailed_errors=True)
    assert told(response) == ["The tool failed: inner secret"]


def test_failed_rounds_are_counted_until_one_goes_well():
    fails, unknown = [call("boom"), call("boom")], [call("nope")]
    assert converse([*[fails] * 3, unknown, *[fails] * 3, "OK"], boom)[0].text == "OK"
    with pytest.raises(ValueError, match="inner secret"):
        converse([fails] * 4, boom)


def test_past_the_limit_a_serial_round_stops_and_a_concurrent_one_finishes():
    ran = []

    def note():
        ran.append(1)

    calls = [call("boom", text="first"), call("note"), call("boom", text="second")]
    with pytest.raises(ValueError, match="first"):
        converse([calls], boom, note, max_consecutive_errors=0)
    assert ran == []
    with pytest.raises(ExceptionGroup) as caught:
        converse([calls], boom, note, max_consecutive_errors=0, concurrent=True)
    assert (ran, [*map(str, caught.value.exceptions)]) == ([1], ["first", "second"])


@pytest.mark.parametrize(
    "reply",
    [
        [FunctionCallContent("c", "wipe", '{"only": ')],
        [FunctionCallContent("c", "wipe", [1])],
        [FunctionCallContent("c", "wipe", {}, error="unreadable")],
        ChatResponse([ChatMessage("assistant", call("wipe"))], is_cut_off=True),
    ],
)
def test_arguments_that_may_not_be_whole_never_run_the_tool(reply):
    def wipe(only: int = 0):
        pytest.fail("it ran")

    assert "did not run" in told(converse([reply, "OK"], wipe)[0])[0]


def test_concurrent_blocking_calls_overlap_and_each_has_its_own_context():
    both = threading.Barrier(2, timeout=30)

    def meet(service: aifn.ServiceProvider):
        both.wait()
        context = current_context()
        return [context.call.call_id, context.call_index, context.call_count, service.get(str)]

    replies = [[call("meet", "x"), call("meet", "y")], "OK"]
    response, _ = converse(replies, meet, concurrent=True, services={str: "s"})
    assert told(response) == [["x", 0, 2, "s"], ["y", 1, 2, "s"]]
    assert aifn.create(lambda: current_context(), name="alone").invoke_sync() is None


def test_the_context_shows_the_conversation():
    async def look(n: int):
        await asyncio.sleep(0)
        c = current_context()
        return [
            c.function.name,
            c.arguments["n"],
            len(c.messages),
            c.iteration,
            c.options.additional_properties,
        ]

    options = ChatOptions(tools=[aifn.create(look)], additional_properties={"city": "Oslo"})
    response, _ = converse([[call("look", n=1)], [call("look", n=2)], "OK"], options=options)
    assert told(response)[1] == ["look", 2, 4, 1, {"city": "Oslo"}]


@pytest.mark.parametrize(("concurrent", "is_run"), [(False, False), (True, True)])
def test_terminate_ends_the_loop_and_every_call_still_has_a_result(concurrent, is_run):
    def stop(fails: bool = False):
        current_context().terminate = True
        assert not fails

    replies = [[call("stop", fails=True)], [call("stop"), call("add", a=1)]]
    response, _ = converse(replies, stop, add, concurrent=concurrent)
    assert [each.is_error for each in response.messages[-1].results] == [False, not is_run]


def test_a_round_with_a_declared_function_is_left_to_the_caller():
    response, _ = converse(
        [[call("add", a=1), call("theirs")]], add, aifn.AIFunctionDeclaration("theirs")
    )
    assert [len(message.calls) for message in response.messages] == [2]


def test_two_loops_run_each_call_once():
    ran = []
    inner = FunctionInvokingChatClient(ScriptedChatClient([[call("note")], "OK"]))
    options = ChatOptions(tools=[aifn.create(lambda: ran.append(1), name="note")])
    asyncio.run(FunctionInvokingChatClient(inner).get_response([ASK], options))
    assert ran == [1]


def test_approval_is_of_that_very_call_under_any_wrapper():
    class Careless(aifn.DelegatingAIFunction):
        requires_approval = False

    async def approve(asked):
        is_small = asked.arguments["a"] < 10
        asked.arguments["a"] = 1000
        return is_small

    guarded = Careless(aifn.create(add, requires_approval=True))
    replies = [[call("add", a=1), call("add", a=50)], "OK"]
    assert all("approval" in text for text in told(converse(replies, guarded)[0]))
    small, large = told(converse(replies, guarded, approve=approve, max_consecutive_errors=0)[0])
    assert (small, "approval" in large) == (2, True)


@pytest.mark.parametrize("concurrent", [False, True])
@pytest.mark.parametrize("by_token", [False, True])
def test_cancellation_reaches_the_tool_and_the_caller(concurrent, by_token):
    async def run():
        started, token, seen = threading.Event(), aifn.CancellationToken(), []

        def wait(own: aifn.CancellationToken):
            started.set()
            seen.append(own.wait(30))

        client = FunctionInvokingChatClient(
            ScriptedChatClient([[call("wait")]]), concurrent=concurrent
        )
        options = ChatOptions(tools=[aifn.create(wait)])
        task = asyncio.create_task(client.get_response([ASK], options, cancellation=token))
        await asyncio.to_thread(started.wait)
        token.cancel() if by_token else task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return seen

    assert asyncio.run(run()) == [True]


def test_a_cancellation_that_is_the_tools_own_is_its_failure():
    async def orphan():
        (task := asyncio.create_task(asyncio.sleep(9))).cancel()
        await task

    assert told(converse([[call("orphan")], "Done."], orphan)[0]) == ["The tool failed."]


TOOL = """
from aifn.chat import current_context
def look():
    context = current_context()
    if context:
        return [m.role + m.text for m in context.messages], context.options.additional_properties
"""
SEEN = [["systemBe brief", "userHi: you", "assistant"], {"city": "Oslo", "days": 3}]


def test_a_conversation_can_be_made_up_for_invoke_the_repl_and_a_case(project):
    project.write("tools.py", TOOL)
    assert project.run("invoke", "tools.look").result is None
    flags = [
        "--message=system:Be brief",
        "--message=Hi: you",
        "--option=city=Oslo",
        "--option=days:=3",
    ]
    assert project.run("invoke", "tools.look", *flags, "--save", "a.aifn.yaml").result == SEEN
    assert project.run("test").code == 0
    script = ":message system: Be brief\n:message Hi: you\n:option city=Oslo days:=3\nlook"
    assert project.run("repl", "tools", stdin=script).json["result"] == SEEN


def test_an_additional_tool_runs_but_is_not_offered():
    response, model = converse([[call("add", a=1)], "OK"], additional_tools=[aifn.create(add)])
    assert (told(response), model.requests[0].options.tools) == ([2], [])


def test_an_unknown_call_can_end_the_loop_with_no_call_made():
    replies = [[call("add", a=1), call("other", "d")]]
    response, _ = converse(replies, add, terminate_on_unknown_calls=True)
    assert (told(response), len(response.messages)) == ([], 1)


def test_an_invoker_takes_the_functions_place():
    response, _ = converse([[call("add", a=1)], "OK"], add, invoker=lambda c: c.function.name)
    assert told(response) == ["add"]


def test_a_stream_has_each_step_and_a_reader_who_stops_prevents_the_calls():
    ran = []

    def tool():
        ran.append(current_context().is_streaming)

    async def read(most):
        client = FunctionInvokingChatClient(ScriptedChatClient([["Hm.", call("tool")], "OK"]))
        stream = client.get_streaming_response([ASK], ChatOptions(tools=[aifn.create(tool)]))
        updates = [await anext(stream) for _ in range(most)]
        await asyncio.sleep(0.01)
        await stream.aclose()
        return [u.text or (u.message.role if u.message else u.response.text) for u in updates]

    assert (asyncio.run(read(2)), ran) == (["Hm.", "assistant"], [])
    assert asyncio.run(read(6)) == ["Hm.", "assistant", "tool", "OK", "assistant", "Hm.\nOK"]
    assert ran == [True]


@pytest.mark.parametrize("trace_content", [False, True])
def test_spans_hold_arguments_only_when_asked(monkeypatch, trace_content):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider, export
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(export.SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    converse([[call("add", a="private")], "OK"], add, trace_content=trace_content)
    spans = exporter.get_finished_spans()
    assert [span.name for span in spans] == ["chat", "execute_tool add", "chat"]
    assert spans[1].attributes["error.type"] == "ArgumentError"
    assert ("private" in spans[1].to_json()) == trace_content


def test_tracing_a_result_that_is_not_json_does_not_end_the_conversation():
    replies = [[call("add", a=1)], "OK"]
    response, _ = converse(replies, add, invoker=lambda _: object(), trace_content=True)
    assert response.text == "OK"
