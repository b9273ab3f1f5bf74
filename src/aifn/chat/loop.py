"""The loop: ask the model, run the calls that it makes, and ask again with their results."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from aifn.chat import invoking, tracing
from aifn.chat.context import FunctionInvocationContext
from aifn.chat.messages import (
    ChatClient,
    ChatMessage,
    ChatOptions,
    ChatResponse,
    FunctionCallContent,
    FunctionResultContent,
)
from aifn.chat.streaming import ChatResponseUpdate, Stream
from aifn.functions.base import AIFunction
from aifn.functions.call_arguments import AIFunctionArguments, ServiceProvider
from aifn.functions.cancellation import CancellationToken
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.errors import ArgumentError
from aifn.functions.json import text as json_text
from aifn.functions.results.projector import any_to_json

Observer = Callable[[FunctionCallContent, FunctionResultContent, float], object]

_CUT_OFF = "the reply was cut off, so they may not be whole; make the call again"


@dataclass
class FunctionInvokingChatClient:
    """A chat client that runs the tools which another one's model calls."""

    inner: ChatClient
    services: ServiceProvider | None = None
    _: KW_ONLY
    context: Mapping[Any, Any] | None = None
    """Trusted values for each call."""
    approve: invoking.Approver | None = None
    """Asked about each call of a function that requires approval. Only `True` lets it run."""
    max_iterations: int = 40
    """Rounds of calls. The request after the last one forbids further calls."""
    max_consecutive_errors: int = 3
    """Rounds with a failure that may follow each other. The next one's is raised."""
    concurrent: bool = False
    include_detailed_errors: bool = False
    """Send the model the text of any exception."""
    on_result: Observer | None = None
    """Told of each call, its result and the seconds that it took."""
    additional_tools: Sequence[AIFunctionDeclaration] = ()
    """Run if the model calls them, but not offered to it."""
    terminate_on_unknown_calls: bool = False
    """Return a reply that calls an unknown tool, with none of its calls made."""
    invoker: invoking.Invoker | None = None
    """Called with the context in place of each function. It may be async."""
    trace_content: bool = False
    """Put arguments and results into OpenTelemetry's spans."""

    def __post_init__(self) -> None:
        if self.max_iterations < 1 or self.max_consecutive_errors < 0:
            raise ValueError("max_iterations is at least 1, and max_consecutive_errors at least 0")

    async def get_response(
        self,
        messages: Iterable[ChatMessage],
        options: ChatOptions | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> ChatResponse:
        """Give the messages that were added: calls, their results, and at last the answer."""
        return await _Conversation(self, messages, options, None).hold(cancellation)

    async def get_streaming_response(
        self,
        messages: Iterable[ChatMessage],
        options: ChatOptions | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> AsyncIterator[ChatResponseUpdate]:
        """Do the same, and yield the text as it arrives, each whole message, and the response."""
        conversation = _Conversation(self, messages, options, stream := Stream())
        async with contextlib.aclosing(stream.updates(conversation.hold(cancellation))) as updates:
            async for update in updates:
                yield update


class _Conversation:
    def __init__(
        self,
        client: FunctionInvokingChatClient,
        messages: Iterable[ChatMessage],
        options: ChatOptions | None,
        stream: Stream | None,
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

    async def hold(self, cancellation: CancellationToken | None) -> ChatResponse:
        return await (cancellation.run(self._rounds()) if cancellation else self._rounds())

    async def _rounds(self) -> ChatResponse:
        while not self._is_terminated:
            is_last = self._iteration == self._client.max_iterations
            calls = await self._ask(is_last)
            if (
                is_last
                or self._response.refusal
                or not calls
                or any(map(self._is_the_callers, calls))
            ):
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
        with tracing.span("chat", model) as attributes:
            attributes |= {"gen_ai.request.model": model} if model else {}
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

    def _is_the_callers(self, call: FunctionCallContent) -> bool:
        """A function that was only declared is the caller's to run, with all its round."""
        if (function := self._find(call)) is None:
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
        """Give the context in which a call is to run, or the answer to one that is not to."""
        call = calls[index]
        if self._is_terminated:
            return invoking.not_run(call, "The conversation was ended before this call could run.")
        if not isinstance(function := self._find(call), AIFunction):
            return invoking.not_run(call, f"There is no tool called {call.name!r}.")
        try:
            context = self._context_of(function, calls, index)
            if await invoking.is_approved(context, self._client.approve):
                return context
        except ArgumentError as error:  # An approver may look at the arguments first, too.
            return invoking.failed(call, error)
        return invoking.not_run(call, "This call needs a person's approval, which was not given.")

    def _context_of(
        self, function: AIFunction, calls: list[FunctionCallContent], index: int
    ) -> FunctionInvocationContext:
        client, values = self._client, invoking.read_arguments(calls[index], function)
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

    async def _run(self, context: FunctionInvocationContext) -> FunctionResultContent:
        client, call = self._client, context.call
        with tracing.span("execute_tool", call.name) as attributes:
            attributes |= {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.call_id}
            attributes["gen_ai.tool.type"] = "function"
            is_detailed = client.include_detailed_errors
            result = await invoking.run(context, client.invoker, is_detailed=is_detailed)
            if result.exception:
                attributes["error.type"] = type(result.exception).__name__
            if client.trace_content:
                attributes["gen_ai.tool.call.arguments"] = call.arguments_text
                attributes["gen_ai.tool.call.result"] = json_text.dumps(any_to_json(result.result))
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
