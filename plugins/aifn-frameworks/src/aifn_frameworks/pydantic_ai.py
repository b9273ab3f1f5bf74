"""pydantic-ai."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple

import pydantic
import pydantic_ai as framework
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.test import TestModel

import aifn
from aifn_frameworks import common


def adapt(thing: Any) -> Any:
    """Adapt a tool, or the function tools of a toolset or an agent."""
    if isinstance(thing, framework.Tool):
        return adapt(framework.FunctionToolset([thing]))[0]
    adapted = []
    for toolset in thing.toolsets if isinstance(thing, framework.Agent) else [thing]:
        members = list(_members(toolset))
        prepared = _prepared(toolset) if members else {}
        adapted += [_Adapted(each, thing, prepared.get(each.name)) for each in members]
    return adapted


def functions_of(holder: Any) -> dict[str, Any]:
    """Give the functions of a toolset or an agent, by the names that a model knows."""
    toolsets = holder.toolsets if isinstance(holder, framework.Agent) else [holder]
    return {each.name: each.tool.function for toolset in toolsets for each in _members(toolset)}


class _Member(NamedTuple):
    """A function tool, with the name and the need for approval that its toolsets give it."""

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


def _prepared(toolset: Any) -> dict[str, Any]:
    """Give the definitions as `prepare` functions leave them, if those can do without `deps`."""
    with contextlib.suppress(Exception):
        context = framework.RunContext(deps=None, model=TestModel(), usage=framework.RunUsage())
        tools = common.completed(toolset.get_tools(context))
        return {name: tool.tool_def for name, tool in tools.items()}
    return {}


class _Adapted(common.ForeignFunction):
    """Makes the call in a run of the agent, which ends before the model would be asked again."""

    def __init__(self, member: _Member, holder: Any, prepared: Any) -> None:
        tool, name, self.requires_approval = member
        definition = prepared or tool.tool_def
        super().__init__(tool, name, definition.description, definition.parameters_json_schema)
        is_agent = isinstance(holder, framework.Agent)
        self._agent: Any = holder if is_agent else framework.Agent(toolsets=[holder])
        declared = common.context_type_of(tool.function, framework.RunContext)
        if declared is None and self._agent.deps_type not in (object, type(None)):
            declared = self._agent.deps_type
        self._deps = common.RunContextValue("deps", declared)
        self._needs_deps = tool.takes_ctx
        self.trusted_parameters = self._deps.parameters if tool.takes_ctx or is_agent else ()

    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        try:
            answer, *others = await self._answer(arguments)
        except framework.UnexpectedModelBehavior as error:  # The tool allows no retry.
            if isinstance(error.__cause__, pydantic.ValidationError):
                raise common.refusal(error.__cause__.errors()) from None
            raise aifn.ToolError(getattr(error.__cause__, "message", error.message)) from None
        result = answer.content
        if isinstance(answer, framework.RetryPromptPart) or answer.outcome != "success":
            is_refusal = isinstance(result, list) and all("loc" in each for each in result)
            raise common.refusal(result) if is_refusal else aifn.ToolError(common.shown(result))
        try:
            answer.model_response_str()  # The agent reads it first, which uses up a generator.
            text = answer.model_response_str()
        except ValueError as error:
            raise aifn.ResultError(f"cannot be sent by pydantic-ai: {error}") from None
        attached = [each.content for each in others if isinstance(each, framework.UserPromptPart)]
        if not (answer.files or attached):
            return None if result is None else common.result_as_seen(result, text)
        items = answer.content_items(mode="str")
        for content in attached:  # That of a `ToolReturn`.
            items += [content] if isinstance(content, str) else content
        return common.result_of_parts(map(_part_in, items))

    async def _answer(self, arguments: aifn.AIFunctionArguments) -> Any:
        """Return the part of the next request that answers the call, and those after it."""

        def call(messages: object, info: Any) -> Any:
            if all(each.name != self.name for each in info.function_tools):
                raise aifn.BindingError(f"the agent does not offer {self.name} with these deps")
            part = framework.ToolCallPart(self.name, common.as_text(arguments), common.CALL_ID)
            return framework.ModelResponse([part])

        async def stream(messages: object, info: Any) -> AsyncIterator[Any]:
            [part] = call(messages, info).parts
            yield {0: DeltaToolCall(part.tool_name, part.args, tool_call_id=part.tool_call_id)}

        deps = self._deps.build(arguments.context, is_needed=self._needs_deps)
        options = {"deps": deps, "capabilities": [_Approving(self)]}
        with self._agent.override(model=FunctionModel(call, stream_function=stream)):
            async with self._agent.iter("Go.", **options) as run:
                node = run.next_node
                while not self._agent.is_end_node(node):
                    if self._agent.is_model_request_node(node):
                        for index, part in enumerate(node.request.parts):
                            if getattr(part, "tool_call_id", None) == common.CALL_ID:
                                return node.request.parts[index:]
                    node = await run.next(node)
        raise aifn.ToolError("the agent's run ended with no answer to the call")


def _part_in(item: Any) -> str | aifn.AIContent:
    if isinstance(item, framework.BinaryContent):
        return common.content_of(item.data, item.media_type)
    if isinstance(item, framework.FileUrl):
        return common.content_of(item.url)
    return common.shown(getattr(item, "content", item))


class _Approving(AbstractCapability[Any]):
    """Approves the call, since whoever invokes the function has already asked for approval."""

    def __init__(self, function: aifn.AIFunction) -> None:
        self._is_approved = function.requires_approval

    async def handle_deferred_tool_calls(self, ctx: Any, *, requests: Any) -> Any:
        if requests.calls or not self._is_approved:
            kind = "CallDeferred" if requests.calls else "ApprovalRequired"
            raise aifn.ToolError(f"the tool deferred the call: {kind}")
        return requests.build_results(approve_all=True)


def export(function: aifn.AIFunction, services: aifn.ServiceProvider | None) -> Any:
    """Make a tool, which asks for approval as pydantic-ai's own do."""

    async def call(run: framework.RunContext[Any], /, **parsed: Any) -> Any:
        try:
            values = common.read_exactly(_as_sent(run, parsed), function)
            context = common.members_of(run.deps, function)
            result = await function.invoke(
                aifn.AIFunctionArguments(values, context=context, services=services)
            )
        except aifn.ArgumentError as error:
            raise framework.ModelRetry(aifn.text_for_model(error)) from error
        except aifn.ToolError as error:  # As a retry, the second one would end the agent's run.
            raise framework.ToolFailed(aifn.text_for_model(error)) from error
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
