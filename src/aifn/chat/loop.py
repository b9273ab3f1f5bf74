"""The loop: ask the model, run the calls that it makes, and ask again with their results."""

import asyncio
import contextlib
import contextvars
import copy
import inspect
import sys
import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from aifn.chat.messages import (
    ChatClient,
    ChatMessage,
    ChatOptions,
    ChatResponse,
    FunctionCallContent,
    FunctionResultContent,
)
from aifn.common.errors import TOOL_FAILED, ArgumentError, ResultError, text_for_model
from aifn.common.scoped import Scoped
from aifn.functions.base import AIFunction, ApprovalRequiredAIFunction
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.inputs import AIFunctionArguments, CancellationToken, ServiceProvider
from aifn.functions.results.result_type import any_to_json
from aifn.functions.running import is_being_cancelled
from aifn.schema import text as json_text

Approver = Callable[[FunctionCallContent], bool | Awaitable[bool]]

Observer = Callable[[FunctionCallContent, FunctionResultContent, float], object]

_CUT_OFF = "the reply was cut off, so they may not be whole; make the call again"


@dataclass(kw_only=True)
class FunctionInvocationContext:
    """The tool call that is running, and the conversation around it. See `current_context()`."""

    function: AIFunction
    """The function that is being called."""
    call: FunctionCallContent
    """The call as the model made it."""
    arguments: AIFunctionArguments
    """The parsed arguments, with the context and services for the call."""
    messages: list[ChatMessage]
    """The conversation so far, including the reply that made the call."""
    options: ChatOptions
    """The options of the conversation. A change, as to `tools`, applies to the next request."""
    iteration: int = 0
    """How many rounds of calls came before this one."""
    call_index: int = 0
    """The position of this call in its round, from 0."""
    call_count: int = 1
    """How many calls this round has."""
    is_streaming: bool = False
    """Whether the conversation was started by `get_streaming_response`."""
    terminate: bool = False
    """Set this to `True` to end the loop after this round, without asking the model again.

    Calls that have not started yet are answered as not run. It is ignored if the tool raises.
    """


Invoker = Callable[[FunctionInvocationContext], Any]

_current: contextvars.ContextVar[FunctionInvocationContext | None] = contextvars.ContextVar(
    "invocation", default=None
)


def current_context() -> FunctionInvocationContext | None:
    """Return the context of the tool call that is running, or `None` outside a conversation."""
    return _current.get()


def as_current(context: FunctionInvocationContext) -> Scoped[FunctionInvocationContext | None]:
    """Let the tool that is called in this block find its context."""
    return Scoped(_current, context)


def read_arguments(call: FunctionCallContent, function: AIFunction) -> dict[str, Any]:
    """Return a call's arguments as a copy, which a tool cannot change in the history."""
    if call.error is not None:
        raise ArgumentError(call.error)
    if isinstance(call.arguments, str):
        return json_text.parse_arguments(call.arguments, function.limits)
    if not isinstance(call.arguments, Mapping | None):
        raise ArgumentError("the arguments must be a JSON object")
    arguments = dict(call.arguments or {})
    json_text.check_depth(arguments, function.limits)
    return copy.deepcopy(arguments)


@dataclass(frozen=True)
class ChatResponseUpdate:
    """One event of a streamed response. Exactly one of its fields is set."""

    text: str = ""
    """A piece of the model's text."""
    message: ChatMessage | None = None
    """A message that is complete: a reply with its calls, or a round's results."""
    response: ChatResponse | None = None
    """The whole response, which comes last."""


@dataclass
class FunctionInvokingChatClient:
    """A chat client that wraps another, and runs the tools that the model calls.

    It sends the results back and asks again, until the model answers without calling a tool. The
    calls in one reply are a round.
    """

    inner: ChatClient
    """The client that talks to the model."""
    services: ServiceProvider | None = None
    """Supplies the parameters that are marked `FromServices`."""
    _: KW_ONLY
    context: Mapping[Any, Any] | None = None
    """Trusted values for the parameters that are marked `FromContext`."""
    approve: Approver | None = None
    """Decides on each call of a function that requires approval. It may be async.

    The call runs only if this returns `True`, so without it no such call runs.
    """
    max_iterations: int = 40
    """The most rounds of calls. After the last, the model is asked to answer without tools."""
    max_consecutive_errors: int = 3
    """How many rounds in a row may have a failed call. After that, the exception is raised."""
    concurrent: bool = False
    """Whether to run a round's calls at the same time. The results keep their order."""
    include_detailed_errors: bool = False
    """Whether to send the model the message of any exception.

    By default it sees only why its arguments were refused, and the message of a `ToolError`.
    """
    on_result: Observer | None = None
    """Called after each call with the call, its result and the seconds that it took."""
    additional_tools: Sequence[AIFunctionDeclaration] = ()
    """Functions that are run if the model calls them, but are not offered to it."""
    terminate_on_unknown_calls: bool = False
    """Whether to stop at a reply that calls an unknown tool, and run none of its calls.

    By default the model is told that there is no such tool.
    """
    invoker: Invoker | None = None
    """Called instead of each function, with the `FunctionInvocationContext`. It may be async."""
    trace_content: bool = False
    """Whether to record arguments and results in OpenTelemetry spans."""

    def __post_init__(self) -> None:
        if self.max_iterations < 1 or self.max_consecutive_errors < 0:
            raise ValueError("max_iterations must be at least 1, max_consecutive_errors at least 0")

    async def get_response(
        self,
        messages: Iterable[ChatMessage],
        options: ChatOptions | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> ChatResponse:
        """Run the conversation, and return the new messages: calls, results and the final answer.

        If the model calls a tool that is only an `AIFunctionDeclaration`, the response ends with
        that reply and none of its calls is run. Cancelling `cancellation` raises `CancelledError`.
        """
        return await _Conversation(self, messages, options, None).run(cancellation)

    async def get_streaming_response(
        self,
        messages: Iterable[ChatMessage],
        options: ChatOptions | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> AsyncIterator[ChatResponseUpdate]:
        """Like `get_response`, but yield each piece of text, each message, and last the response.

        A reply's calls are not run until you ask for the next update.
        """
        stream = _Stream()
        conversation = _Conversation(self, messages, options, stream)
        async with contextlib.aclosing(stream.updates(conversation.run(cancellation))) as updates:
            async for update in updates:
                yield update


class _Stream:
    """A queue of updates. It waits after each message, so a reader can stop before its calls."""

    def __init__(self) -> None:
        self._queue: asyncio.Queue[ChatResponseUpdate | None] = asyncio.Queue()
        self._has_text = False

    def write(self, text: str) -> None:
        """Pass on a piece of text."""
        if text:
            self._has_text = True
            self._queue.put_nowait(ChatResponseUpdate(text))

    async def add(self, messages: list[ChatMessage]) -> None:
        """Pass on whole messages, and their text if their client did not stream it."""
        if not self._has_text:
            self.write(ChatResponse(messages).text)
        self._has_text = False
        for message in messages:
            self._queue.put_nowait(ChatResponseUpdate(message=message))
        await self._queue.join()

    async def updates(
        self, conversation: Coroutine[Any, Any, ChatResponse]
    ) -> AsyncGenerator[ChatResponseUpdate, None]:
        """Run the conversation, and yield its updates."""
        task = asyncio.create_task(conversation)
        task.add_done_callback(lambda _: self._queue.put_nowait(None))
        try:
            while update := await self._queue.get():
                yield update
                self._queue.task_done()
            yield ChatResponseUpdate(response=task.result())
        finally:
            task.cancel()
            await asyncio.wait([task])


class _Conversation:
    """The state of one `get_response`, from round to round."""

    def __init__(
        self,
        client: FunctionInvokingChatClient,
        messages: Iterable[ChatMessage],
        options: ChatOptions | None,
        stream: _Stream | None,
    ) -> None:
        options = options or ChatOptions()
        on_text = stream.write if stream else options.on_text
        self._client = client
        self._history = list(messages)
        self._options = replace(options, tools=[*options.tools], on_text=on_text)
        self._stream = stream
        self._response = ChatResponse([])
        self._iteration = 0
        self._failed_rounds = 0
        self._is_terminated = False

    async def run(self, cancellation: CancellationToken | None) -> ChatResponse:
        return await (cancellation.run(self._rounds()) if cancellation else self._rounds())

    async def _rounds(self) -> ChatResponse:
        while not self._is_terminated:
            is_last = self._iteration == self._client.max_iterations
            calls = await self._ask(is_last)
            is_final = is_last or self._response.refusal or not calls
            if is_final or any(map(self._is_left_to_caller, calls)):
                break
            await self._add([ChatMessage("tool", await self._answer(calls))])
            self._iteration += 1
            if self._options.tool_mode == "required":  # Or the model could never stop calling.
                self._options.tool_mode = None
        return self._response

    async def _ask(self, is_last: bool) -> list[FunctionCallContent]:
        # The tools stay on offer, since a provider refuses a history of calls without them.
        mode = "none" if is_last else self._options.tool_mode
        own = replace(self._options, tools=[*self._options.tools], tool_mode=mode)
        model = str(getattr(self._client.inner, "model", ""))
        with _span("chat", model) as attributes:
            if model:
                attributes["gen_ai.request.model"] = model
            reply = await self._client.inner.get_response([*self._history], own)
            attributes["gen_ai.usage.input_tokens"] = reply.usage.input_tokens
            attributes["gen_ai.usage.output_tokens"] = reply.usage.output_tokens
        await self._add(reply.messages)
        self._response.usage += reply.usage
        self._response.is_cut_off, self._response.refusal = reply.is_cut_off, reply.refusal
        # An inner loop, or the provider, may have run some of them.
        answered = {result.call_id for message in reply.messages for result in message.results}
        calls = [
            c for message in reply.messages for c in message.calls if c.call_id not in answered
        ]
        return [replace(call, error=_CUT_OFF) for call in calls] if reply.is_cut_off else calls

    async def _add(self, messages: list[ChatMessage]) -> None:
        self._history += messages
        self._response.messages += messages
        if self._stream:
            await self._stream.add(messages)

    def _find(self, call: FunctionCallContent) -> AIFunctionDeclaration | None:
        tools = (*self._options.tools, *self._client.additional_tools)
        functions = (each for each in tools if isinstance(each, AIFunctionDeclaration))
        return next((function for function in functions if function.name == call.name), None)

    def _is_left_to_caller(self, call: FunctionCallContent) -> bool:
        """Return whether the loop must stop, as for a tool that is declared but has no code."""
        function = self._find(call)
        if function is None:
            return self._client.terminate_on_unknown_calls
        return not isinstance(function, AIFunction)

    async def _answer(self, calls: list[FunctionCallContent]) -> list[FunctionResultContent]:
        may_fail = self._failed_rounds < self._client.max_consecutive_errors
        results = []
        if self._client.concurrent:
            # A person is asked about one call at a time.
            prepared = [await self._prepare(calls, index) for index in range(len(calls))]
            async with asyncio.TaskGroup() as group:
                tasks = [*map(group.create_task, map(self._finish, calls, prepared))]
            results = [task.result() for task in tasks]
        for index in range(len(results), len(calls)):
            results.append(await self._finish(calls[index], await self._prepare(calls, index)))
            if results[-1].exception and not may_fail:
                break
        errors = [result.exception for result in results if result.exception]
        if errors and not may_fail:
            raise errors[0] if len(errors) == 1 else BaseExceptionGroup("tools failed", errors)
        self._failed_rounds = self._failed_rounds + 1 if errors else 0
        return results

    async def _prepare(
        self, calls: list[FunctionCallContent], index: int
    ) -> FunctionInvocationContext | FunctionResultContent:
        """Return the context in which to run a call, or its result if it must not run."""
        call = calls[index]
        if self._is_terminated:
            return _not_run(call, "The conversation was ended before this call could run.")
        function = self._find(call)
        if not isinstance(function, AIFunction):
            return _not_run(call, f"There is no tool called {call.name!r}.")
        try:
            context = self._context_of(function, calls, index)
            if await self._is_approved(context):
                return context
        except ArgumentError as error:  # An approver may look at the arguments first, too.
            return _failed(call, error)
        return _not_run(call, "This call needs a person's approval, which was not given.")

    def _context_of(
        self, function: AIFunction, calls: list[FunctionCallContent], index: int
    ) -> FunctionInvocationContext:
        client, values = self._client, read_arguments(calls[index], function)
        return FunctionInvocationContext(
            function=function,
            call=calls[index],
            arguments=AIFunctionArguments(values, context=client.context, services=client.services),
            messages=self._history,
            options=self._options,
            iteration=self._iteration,
            call_index=index,
            call_count=len(calls),
            is_streaming=self._stream is not None,
        )

    async def _is_approved(self, context: FunctionInvocationContext) -> bool:
        """Return whether a call may run. The approver sees exactly the arguments it would get."""
        function, approve = context.function, self._client.approve
        if not function.requires_approval and function.find(ApprovalRequiredAIFunction) is None:
            return True
        if approve is None:
            return False
        answer = approve(replace(context.call, arguments=copy.deepcopy(dict(context.arguments))))
        return (await answer if inspect.isawaitable(answer) else answer) is True

    async def _invoke(self, context: FunctionInvocationContext) -> FunctionResultContent:
        """Invoke the function. Only a cancellation or an interrupt is raised."""
        invoker = self._client.invoker
        try:
            with as_current(context):
                result = invoker(context) if invoker else context.function.invoke(context.arguments)
                result = await result if inspect.isawaitable(result) else result
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and is_being_cancelled():
                raise
            context.terminate = False
            return _failed(context.call, error, is_detailed=self._client.include_detailed_errors)
        return FunctionResultContent(context.call.call_id, result)

    async def _run(self, context: FunctionInvocationContext) -> FunctionResultContent:
        call = context.call
        with _span("execute_tool", call.name) as attributes:
            attributes |= {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.call_id}
            attributes["gen_ai.tool.type"] = "function"
            result = await self._invoke(context)
            if result.exception:
                attributes["error.type"] = type(result.exception).__name__
            if self._client.trace_content:
                attributes["gen_ai.tool.call.arguments"] = call.arguments_text
                attributes["gen_ai.tool.call.result"] = _traced(result.result, context.function)
        return result

    async def _finish(
        self, call: FunctionCallContent, prepared: FunctionInvocationContext | FunctionResultContent
    ) -> FunctionResultContent:
        start = time.perf_counter()
        if isinstance(prepared, FunctionResultContent):
            result = prepared
        else:
            result = await self._run(prepared)
            self._is_terminated |= bool(prepared.terminate)
        if self._client.on_result:
            self._client.on_result(call, result, time.perf_counter() - start)
        return result


def _failed(
    call: FunctionCallContent, error: BaseException, *, is_detailed: bool = False
) -> FunctionResultContent:
    text = text_for_model(error)
    if is_detailed and text == TOOL_FAILED:
        text = f"The tool failed: {error}"
    return FunctionResultContent(call.call_id, text, is_error=True, exception=error)


def _not_run(call: FunctionCallContent, why: str) -> FunctionResultContent:
    """Answer a call that was skipped, which does not count as a failure."""
    return FunctionResultContent(call.call_id, why, is_error=True)


@contextlib.contextmanager
def _span(operation: str, subject: str = "") -> Iterator[dict[str, Any]]:
    """Trace a block, which fills in the attributes. Setting `error.type` marks it as failed."""
    attributes: dict[str, Any] = {"gen_ai.operation.name": operation}
    # An application that collects spans has imported the API, so no other pays for that.
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None:
        yield attributes
        return
    # An exception's message may quote the arguments.
    with trace.get_tracer("aifn").start_as_current_span(
        f"{operation} {subject}".strip(),
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield attributes
        except Exception as error:
            attributes["error.type"] = type(error).__name__
            raise
        finally:
            current.set_attributes(attributes)
            if "error.type" in attributes:
                current.set_status(trace.StatusCode.ERROR)


def _traced(result: object, function: AIFunction) -> str:
    """Write a result for a span. One that cannot be JSON must not end the conversation."""
    try:
        return json_text.dumps(any_to_json(result, function.limits))
    except ResultError:
        return f"[{type(result).__name__}]"
