"""LangChain."""

import contextlib
import inspect
import json
import sys
import typing
from collections.abc import Iterator
from typing import Any

import pydantic
from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, InjectedToolCallId, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool

import aifn
from aifn_frameworks import common
from aifn_frameworks.foreign import ForeignFunction


def adapt(thing: Any, keep: object) -> Any:
    """Adapt a tool, or the tools of an agent, whose middleware may hold some for approval."""
    if isinstance(thing, BaseTool):
        return _Adapted(thing, is_held=False)
    nodes = [node.runnable for node in thing.builder.nodes.values()]
    middleware = (getattr(getattr(node, "func", None), "__self__", None) for node in nodes)
    held = {name for each in middleware for name in getattr(each, "interrupt_on", ())}
    tools = (tool for node in nodes for tool in getattr(node, "tools_by_name", {}).values())
    return [_Adapted(tool, is_held=tool.name in held) for tool in tools]


class _Adapted(ForeignFunction):
    def __init__(self, tool: BaseTool, *, is_held: bool) -> None:
        self.requires_approval = is_held
        definition = convert_to_openai_tool(tool)["function"]
        self.underlying = tool
        self.name, self.description = tool.name, definition.get("description") or ""
        self.json_schema = definition.get("parameters") or {"type": "object", "properties": {}}
        self._injected: list[aifn.Parameter] = []
        self._runtimes: dict[str, tuple[type, common.RunContextValue]] = {}
        self._takes_call_id = False
        for name, field in _hidden_fields(tool, self.json_schema).items():
            self._note(name, field)
        own = (each for _, value in self._runtimes.values() for each in value.parameters)
        self.trusted_parameters = [*self._injected, *own]

    def _note(self, name: str, field: Any) -> None:
        cls = typing.get_origin(field.annotation) or field.annotation
        if getattr(cls, "__name__", "") == "ToolRuntime":
            declared = next(iter(typing.get_args(field.annotation)), None)
            self._runtimes[name] = cls, common.RunContextValue("context", declared)
        elif any(
            m is InjectedToolCallId or isinstance(m, InjectedToolCallId) for m in field.metadata
        ):
            self._takes_call_id = True
        else:
            default = inspect.Parameter.empty if field.is_required() else None
            self._injected.append(aifn.Parameter(name, field.annotation, default=default))

    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        hidden = {*self._runtimes, *(each.name for each in self._injected)}
        if sent := sorted(hidden & arguments.keys()):
            raise aifn.ArgumentError(aifn.Problem(key, "unknown key") for key in sent)
        config: Any = {"configurable": dict(arguments.context)}
        given = json.loads(common.as_text(arguments)) | self._trusted(arguments.context, config)
        # Left as they are, these would turn a failure into a result for the model.
        raising = {"handle_tool_error": False, "handle_validation_error": False}
        tool = self.underlying.model_copy(update=raising)
        call = {"type": "tool_call", "id": common.CALL_ID, "name": self.name, "args": given}
        try:
            result = await _invoked(tool, call if self._takes_call_id else given, config)
        except ToolException as error:
            raise aifn.ToolError(str(error)) from None
        except pydantic.ValidationError as error:
            if error.title != tool.get_input_schema().__name__:  # It is from the tool's own work.
                raise
            raise common.refusal(error) from None
        if isinstance(result, ToolMessage) and result.status == "error":
            raise aifn.ToolError(result.text)
        return result.content if isinstance(result, ToolMessage) else result

    def _trusted(self, context: dict[Any, Any], config: Any) -> dict[str, Any]:
        needed = (each for each in self._injected if each.name in context or not each.has_default)
        values = {each.name: common.value_of(each, context) for each in needed}
        for name, (cls, value) in self._runtimes.items():
            values[name] = cls(
                state=context.get("state", {"messages": []}),
                context=value.build(context),
                config=config,
                stream_writer=lambda _: None,
                tool_call_id=common.CALL_ID,
                store=context.get("store"),
            )
        return values


async def _invoked(tool: Any, given: Any, config: Any) -> Any:
    """Run a blocking tool on the host's thread, where it was imported, as `agent.invoke` would."""
    if getattr(tool, "func", None) is None:
        return await tool.ainvoke(given, config)
    results = []
    await aifn.create(lambda: results.append(tool.invoke(given, config)), name=tool.name).invoke()
    return results[0]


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
        if runtimes := sys.modules.get("langgraph.runtime"):
            with contextlib.suppress(RuntimeError):  # There is none outside a graph.
                own = getattr(runtimes.get_runtime(), "context", None)
                context |= common.members_of(own, self.function)
        return aifn.AIFunctionArguments(given, context=context, services=self.services)


@contextlib.contextmanager
def _told_to_the_model() -> Iterator[None]:
    try:
        yield
    except (aifn.ArgumentError, aifn.ToolError) as error:
        raise ToolException(aifn.text_for_model(error)) from error


def _content(result: Any) -> Any:
    return (
        [*map(_block, parts)]
        if (parts := aifn.AIContent.parts_of(result))
        else common.text_of(result)
    )


def _block(content: aifn.AIContent) -> dict[str, Any]:
    if not isinstance(content, aifn.DataContent):
        return {"type": "text", "text": content.as_text()}
    kind = "image" if content.media_type.startswith("image/") else "file"
    return {"type": kind, "base64": content.base64, "mime_type": content.media_type}


def export(function: aifn.AIFunction, services: aifn.ServiceProvider | None) -> BaseTool:
    """Make a tool."""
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
