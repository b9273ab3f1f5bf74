"""LangChain."""

import asyncio
import contextlib
import contextvars
import functools
import importlib.util
import inspect
import sys
import threading
import typing
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import pydantic
from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool

import aifn
from aifn_frameworks import common

_FILLED_BY_THE_GRAPH = ("InjectedToolCallId", "InjectedState", "InjectedStore")


def adapt(thing: Any) -> Any:
    """Adapt a tool, or the tools of an agent, whose middleware may hold some for approval."""
    if isinstance(thing, BaseTool):
        return _Adapted(thing, None, None, is_held=False)
    nodes = [node.runnable for node in thing.builder.nodes.values()]
    middleware = (getattr(getattr(node, "func", None), "__self__", None) for node in nodes)
    held = {name for each in middleware for name in getattr(each, "interrupt_on", ())}
    tools = ((tool, node) for node in nodes for tool in getattr(node, "tools_by_name", {}).values())
    return [_Adapted(tool, thing, node, is_held=tool.name in held) for tool, node in tools]


class _Adapted(common.ForeignFunction):
    def __init__(self, tool: BaseTool, agent: Any, node: Any, *, is_held: bool) -> None:
        definition = convert_to_openai_tool(tool)["function"]
        super().__init__(
            tool, tool.name, definition.get("description"), definition.get("parameters")
        )
        self.requires_approval = is_held
        self._agent, self._node = agent, node
        hidden = _hidden_fields(tool, self.json_schema)
        self._injected: list[aifn.Parameter] = []
        declared, self._needs_context = agent and agent.builder.context_schema, False
        self._state_type: Any = None
        for name, field in hidden.items():
            if _is_named(typing.get_origin(field.annotation) or field.annotation, "ToolRuntime"):
                own, self._state_type = typing.get_args(field.annotation) or (None, None)
                declared, self._needs_context = own or declared, True
            elif not any(_is_named(mark, *_FILLED_BY_THE_GRAPH) for mark in field.metadata):
                default = inspect.Parameter.empty if field.is_required() else None
                self._injected.append(aifn.Parameter(name, field.annotation, default=default))
        self._context = common.RunContextValue("context", declared)
        own_parts = (aifn.Parameter(name, default=None) for name in ("state", "store"))
        self.trusted_parameters = [*self._injected, *self._context.parameters, *own_parts]
        self._fields = {name: field.metadata for name, field in hidden.items()}

    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        sent = sorted(self._fields.keys() & arguments.keys())
        if sent:
            raise aifn.ArgumentError(aifn.Problem(key, "unknown key") for key in sent)
        known = arguments.context
        needed = (each for each in self._injected if each.name in known or not each.has_default)
        trusted = {each.name: common.value_of(each, known) for each in needed}
        given = common.as_parsed(arguments)
        call = {"type": "tool_call", "id": common.CALL_ID, "name": self.name, "args": given}
        with _watching(self.underlying, trusted) as watch:
            try:
                answer = await self._answer(call, known, watch)
            except ToolException as error:
                raise aifn.ToolError(str(error)) from None
            except pydantic.ValidationError as error:
                if error is not watch.refusal:
                    raise
        if watch.refusal:
            raise common.refusal(watch.refusal.errors())
        return _result_in(answer, watch.results)

    async def _answer(self, call: dict[str, Any], known: dict[Any, Any], watch: "_Watch") -> Any:
        tool: Any = self.underlying
        config = {"configurable": dict(known)}
        has_sync, has_async = _bodies_of(tool)
        is_async = self.runs_async_body(known) if has_sync and has_async else not has_sync
        if not importlib.util.find_spec("langgraph"):  # Then nothing else stands around a tool.
            if is_async:
                return await tool.ainvoke(call, config)
            return await asyncio.to_thread(tool.invoke, call, config)
        from aifn_frameworks.langgraph_run import Run

        state = common.lasting_state("langgraph", self._state_in(known))
        run = Run(call, state, known.get("store"))
        graph = run.graph_for(tool, self._agent, self._node, self._state_type)
        rest = {key: value for key, value in known.items() if key not in ("state", common.BODY)}
        context = self._context.build(rest, is_needed=self._needs_context)
        try:
            answer = await run.answer(graph, config, context, is_async=is_async)
        except NotImplementedError:  # Some middleware has only the other kind of hook.
            if watch.has_started:
                raise
            answer = await run.answer(graph, config, context, is_async=not is_async)
        if self._agent is None:
            run.keep_undeclared(graph, watch.results)
        return answer

    def _state_in(self, known: dict[Any, Any]) -> dict[str, Any]:
        """An `InjectedState` parameter can be given by its own name too."""
        marks = ((name, mark) for name, marks in self._fields.items() for mark in marks)
        keys = {name: mark.field for name, mark in marks if getattr(mark, "field", None)}
        own = {key: common.structured(known[name]) for name, key in keys.items() if name in known}
        return own | dict(common.object_in(known, "state"))


def _bodies_of(tool: Any) -> tuple[bool, bool]:
    """Say whether a tool has a sync body, and whether it has an async one."""
    cls = type(tool)
    if _is_langchains(cls._run) and hasattr(tool, "coroutine"):
        return tool.func is not None, tool.coroutine is not None
    has_async = not _is_langchains(cls._arun) and common.is_written(cls._arun)
    return common.is_written(cls._run), has_async


def _is_langchains(method: Any) -> bool:
    return str(method.__module__).startswith("langchain_core.")


def _is_named(thing: object, *names: str) -> bool:
    return getattr(thing, "__name__", type(thing).__name__) in names


class _Watch:
    """Observes one call of a tool, to see its refusal and its result before they become text.

    It also adds what an application would inject, and runs a blocking tool on the host's thread.
    Each method here wraps the tool's method of the same name, which it is given first.
    """

    def __init__(self, tool: Any, trusted: dict[str, Any]) -> None:
        self.tool = tool
        self.results: list[Any] = []
        self.refusal: pydantic.ValidationError | None = None
        self.has_started = False
        self._trusted = trusted
        self._loop = asyncio.get_running_loop()
        self._pinned = contextvars.copy_context()

    def _parse_input(self, parse: Callable[..., Any], given: Any, *rest: Any) -> Any:
        try:
            return parse(given | self._trusted if self._trusted else given, *rest)
        except pydantic.ValidationError as error:
            self.refusal = error
            raise

    def _run(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.has_started = True
        context = contextvars.copy_context()
        job = common.on_tool_thread(lambda: context.run(run, *args, **kwargs))
        future = self._pinned.copy().run(asyncio.run_coroutine_threadsafe, job, self._loop)
        self.results = [future.result()]
        return self.results[0]

    async def _arun(self, arun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.has_started = True
        self.results = [await arun(*args, **kwargs)]
        return self.results[0]


_WATCHED_METHODS = ("_parse_input", "_run", "_arun")
_current_watch: contextvars.ContextVar[_Watch | None] = contextvars.ContextVar(
    "watch", default=None
)
_calls_by_tool: Counter[int] = Counter()
_patching = threading.Lock()


@contextlib.contextmanager
def _watching(tool: Any, trusted: dict[str, Any]) -> Iterator[_Watch]:
    """Watch one call. Calls that overlap share the patched tool, but each has its own watch."""
    watch = _Watch(tool, trusted)
    with _patching:
        if not _calls_by_tool[id(tool)]:
            vars(tool).update({name: _watched(tool, name) for name in _WATCHED_METHODS})
        _calls_by_tool[id(tool)] += 1
    token = _current_watch.set(watch)
    try:
        yield watch
    finally:
        with _patching:
            _calls_by_tool[id(tool)] -= 1
            if not _calls_by_tool[id(tool)]:
                del _calls_by_tool[id(tool)]
                for name in _WATCHED_METHODS:
                    vars(tool).pop(name, None)
        _current_watch.reset(token)


def _watched(tool: Any, name: str) -> Callable[..., Any]:
    """Wrap a tool's method so that it goes through the watch of the call that it is part of."""
    method = getattr(tool, name)

    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        watch = _current_watch.get()
        if watch is None or watch.tool is not tool:
            return method(*args, **kwargs)
        return getattr(watch, name)(method, *args, **kwargs)

    return wrapper


def _result_in(answer: Any, returned: list[Any]) -> Any:
    """Return the tool's own value if the message is just its text, and otherwise the message's."""
    if not isinstance(answer, ToolMessage):
        return answer
    if answer.status == "error":
        raise aifn.ToolError(answer.text)
    if answer.artifact is not None:
        aifn.log(f"its artifact is {common.shown(answer.artifact)}")
    if not isinstance(answer.content, str):
        parts = [*map(_part_in, answer.content_blocks)]
        has_media = any(isinstance(part, aifn.AIContent) for part in parts)
        return common.result_of_parts(parts) if has_media else answer.content
    if not returned:
        return answer.content
    [result] = returned
    value = result[0] if answer.artifact is not None and isinstance(result, tuple) else result
    return common.result_as_seen(value, answer.content)


def _part_in(block: Any) -> str | aifn.AIContent:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"base64": data}:
            return common.content_of_base64(data, block.get("mime_type"))
        case {"url": str(url)}:
            return common.content_of(url, block.get("mime_type"))
    return common.shown(block)


def _hidden_fields(tool: BaseTool, schema: dict[str, Any]) -> dict[str, Any]:
    fields = getattr(tool.args_schema, "model_fields", {})
    shown = schema.get("properties", ())
    return {name: f for name, f in fields.items() if name not in shown and f.alias not in shown}


class _Exported(BaseTool):
    function: Any
    services: Any

    def _run(self, /, **given: Any) -> Any:
        with _told_to_the_model():
            return _content(self.function.invoke_sync(self._arguments(given)))

    async def _arun(self, /, **given: Any) -> Any:
        with _told_to_the_model():
            return _content(await self.function.invoke(self._arguments(given)))

    def _arguments(self, given: dict[str, Any]) -> aifn.AIFunctionArguments:
        configurable = ensure_config().get("configurable", {})
        context = {k: v for k, v in configurable.items() if not k.startswith("__")}
        if "langgraph.runtime" in sys.modules:
            with contextlib.suppress(RuntimeError):  # There is none outside a graph.
                own = getattr(sys.modules["langgraph.runtime"].get_runtime(), "context", None)
                context |= common.members_of(own, self.function)
        return aifn.AIFunctionArguments(given, context=context, services=self.services)


@contextlib.contextmanager
def _told_to_the_model() -> Iterator[None]:
    try:
        yield
    except (aifn.ArgumentError, aifn.ToolError) as error:
        raise ToolException(aifn.text_for_model(error)) from error


def _content(result: Any) -> Any:
    parts = aifn.AIContent.parts_of(result)
    return [*map(_block, parts)] if parts else common.text_of(result)


def _block(content: aifn.AIContent) -> dict[str, Any]:
    if not isinstance(content, aifn.DataContent):
        return {"type": "text", "text": content.as_text()}
    kind = "image" if content.media_type.startswith("image/") else "file"
    return {"type": kind, "base64": content.base64, "mime_type": content.media_type}


def export(function: aifn.AIFunction, services: aifn.ServiceProvider | None) -> BaseTool:
    """Wrap a function as a LangChain tool."""
    if function.requires_approval:
        raise aifn.DefinitionError(
            f"{function.name} requires approval, which in LangChain is the agent's to ask for, not "
            "the tool's; use HumanInTheLoopMiddleware, and export a function without the mark"
        )
    return _Exported(
        name=function.name,
        description=function.description,
        args_schema=function.json_schema,
        handle_tool_error=True,
        function=function,
        services=services,
    )
