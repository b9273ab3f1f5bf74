"""pydantic-ai."""

from typing import Any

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
        return _Adapted(thing, None)
    toolsets = thing.toolsets if isinstance(thing, framework.Agent) else [thing]
    own = [each for each in toolsets if isinstance(each, framework.FunctionToolset)]
    return [_Adapted(tool, toolset) for toolset in own for tool in toolset.tools.values()]


class _Adapted(ForeignFunction):
    def __init__(self, tool: Any, toolset: Any) -> None:
        definition = tool.tool_def
        self.underlying = tool
        self.name, self.description = definition.name, definition.description or ""
        self.json_schema = definition.parameters_json_schema
        self.requires_approval = bool(tool.requires_approval)
        self._toolset = toolset or framework.FunctionToolset([tool])
        deps_type = common.context_type_of(tool.function, framework.RunContext)[1]
        self._deps = common.RunContextValue("deps", deps_type) if tool.takes_ctx else None
        self.trusted_parameters = self._deps.parameters if self._deps else ()

    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        deps = self._deps.build(arguments.context) if self._deps else None
        context = framework.RunContext(deps=deps, model=TestModel(), usage=framework.RunUsage())
        manager = await ToolManager(self._toolset).for_run_step(context)
        call = framework.ToolCallPart(self.name, common.as_text(arguments), common.CALL_ID)
        try:
            try:
                checked = await manager.validate_tool_call(
                    call, approved=self.requires_approval, wrap_validation_errors=False
                )
            except pydantic.ValidationError as error:
                raise common.refusal(error) from None
            result = await manager.execute_tool_call(checked, wrap_validation_errors=False)
        except (framework.ModelRetry, framework.ToolFailed) as error:
            raise aifn.ToolError(error.message) from None
        result = result.return_value if isinstance(result, framework.ToolReturn) else result
        if isinstance(result, framework.BinaryContent):
            return aifn.DataContent(result.data, result.media_type)
        return result


def export(function: aifn.AIFunction, services: aifn.ServiceProvider | None) -> Any:
    """Make a tool, which asks for approval as pydantic-ai's own do."""

    async def call(run: framework.RunContext[Any], /, **parsed: Any) -> Any:
        try:
            values = common.read_exactly(_as_sent(run, parsed), function)
            context = common.members_of(run.deps)
            result = await function.invoke(
                aifn.AIFunctionArguments(values, context=context, services=services)
            )
        except (aifn.ArgumentError, aifn.ToolError) as error:
            raise framework.ModelRetry(aifn.text_for_model(error)) from error
        contents = common.contents_in(result)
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
    return common.text_of(content)
