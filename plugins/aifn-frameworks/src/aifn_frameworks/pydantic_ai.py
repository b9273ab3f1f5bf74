"""pydantic-ai."""

import asyncio
import concurrent.futures
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import pydantic
import pydantic_ai as framework
from pydantic_ai.models.test import TestModel
from pydantic_ai.tool_manager import ToolManager

import aifn
from aifn_frameworks import common
from aifn_frameworks.foreign import ForeignFunction


def adapt(thing: Any, keep: object) -> Any:
    """Adapt a tool, or the function tools of a toolset or an agent."""
    if isinstance(thing, framework.Tool):
        return adapt(framework.FunctionToolset([thing]), keep)[0]
    adapted = []
    for toolset in thing.toolsets if isinstance(thing, framework.Agent) else [thing]:
        members = list(_members(toolset))
        prepared = _prepared(toolset) if members else {}
        adapted += [_Adapted(each, toolset, prepared.get(each.name)) for each in members]
    return adapted


class _Member(NamedTuple):
    """A function tool, as the toolsets around it have it."""

    tool: Any
    name: str
    is_held: bool


def _members(toolset: Any) -> Iterator[_Member]:
    if isinstance(toolset, framework.FunctionToolset):
        yield from (_Member(tool, name, _asks(tool)) for name, tool in toolset.tools.items())
    elif isinstance(toolset, framework.CombinedToolset):
        yield from (member for each in toolset.toolsets for member in _members(each))
    elif isinstance(toolset, framework.WrapperToolset):
        holds = isinstance(toolset, framework.ApprovalRequiredToolset)
        for tool, name, is_held in _members(toolset.wrapped):
            yield _Member(tool, _renamed(name, toolset), is_held or holds)


def _renamed(name: str, wrapper: Any) -> str:
    if isinstance(wrapper, framework.PrefixedToolset):
        return f"{wrapper.prefix}_{name}"
    names = wrapper.name_map if isinstance(wrapper, framework.RenamedToolset) else {}
    return next((new for new, old in names.items() if old == name), name)


def _asks(tool: Any) -> bool:
    """Say whether a tool is marked for approval, or has code that may ask for it."""
    names = getattr(getattr(tool.function, "__code__", None), "co_names", ())
    return bool(tool.requires_approval or {"ApprovalRequired", "tool_call_approved"} & {*names})


def _run_context(deps: Any) -> Any:
    return framework.RunContext(deps=deps, model=TestModel(), usage=framework.RunUsage())


def _prepared(toolset: Any) -> dict[str, Any]:
    """Give the definitions as `prepare` functions leave them, if those can do without `deps`."""
    # On another thread, since this one may have a running loop.
    with contextlib.suppress(Exception), concurrent.futures.ThreadPoolExecutor(1) as thread:
        tools = thread.submit(asyncio.run, toolset.get_tools(_run_context(None))).result()
        return {name: tool.tool_def for name, tool in tools.items()}
    return {}


class _Adapted(ForeignFunction):
    def __init__(self, member: _Member, toolset: Any, prepared: Any) -> None:
        tool, self.name, self.requires_approval = member
        definition = prepared or tool.tool_def
        self.underlying = tool
        self.description = definition.description or ""
        self.json_schema = definition.parameters_json_schema
        self._toolset = toolset
        deps_type = common.context_type_of(tool.function, framework.RunContext)
        self._deps = common.RunContextValue("deps", deps_type)
        self.trusted_parameters = self._deps.parameters if tool.takes_ctx else ()

    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        context = _run_context(self._deps.build(arguments.context))
        manager = await ToolManager(self._toolset).for_run_step(context)
        call = framework.ToolCallPart(self.name, common.as_text(arguments), common.CALL_ID)
        try:
            checked = await self._validated(call, manager)
            result = await manager.execute_tool_call(checked, wrap_validation_errors=False)
        except (framework.ModelRetry, framework.ToolFailed) as error:
            raise aifn.ToolError(error.message) from None
        except (framework.ApprovalRequired, framework.CallDeferred) as error:
            raise aifn.ToolError(f"the tool deferred the call: {type(error).__name__}") from None
        result = result.return_value if isinstance(result, framework.ToolReturn) else result
        if isinstance(result, framework.BinaryContent):
            return aifn.DataContent(result.data, result.media_type)
        return result

    async def _validated(self, call: Any, manager: Any) -> Any:
        try:  # If it requires approval, whoever invokes this has asked.
            return await manager.validate_tool_call(
                call, approved=self.requires_approval, wrap_validation_errors=False
            )
        except pydantic.ValidationError as error:
            raise common.refusal(error) from None


def export(function: aifn.AIFunction, services: aifn.ServiceProvider | None) -> Any:
    """Make a tool, which asks for approval as pydantic-ai's own do."""

    async def call(run: framework.RunContext[Any], /, **parsed: Any) -> Any:
        try:
            values = common.read_exactly(_as_sent(run, parsed), function)
            context = common.members_of(run.deps, function)
            result = await function.invoke(
                aifn.AIFunctionArguments(values, context=context, services=services)
            )
        except (aifn.ArgumentError, aifn.ToolError) as error:
            raise framework.ModelRetry(aifn.text_for_model(error)) from error
        contents = aifn.AIContent.parts_of(result)
        return [*map(_part, contents)] if contents else result

    return framework.Tool.from_schema(
        call,
        function.name,
        function.description,
        function.json_schema,
        takes_ctx=True,
        requires_approval=function.requires_approval,
    )


def _as_sent(run: Any, parsed: dict[str, Any]) -> Any:
    """Find the model's own text, which has every digit, unless the arguments were changed since."""
    parts = (part for message in reversed(run.messages) for part in message.parts)
    calls = (part for part in parts if isinstance(part, framework.ToolCallPart))
    call = next((each for each in calls if each.tool_call_id == run.tool_call_id), None)
    return call.args if call and call.args_as_dict() == parsed else parsed


def _part(content: aifn.AIContent) -> Any:
    if isinstance(content, aifn.DataContent):
        return framework.BinaryContent(content.data, media_type=content.media_type)
    return content.as_text()
