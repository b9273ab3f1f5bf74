"""The OpenAI Agents SDK."""

import copy
import logging
from typing import Any

import agents
import pydantic
from agents import testing
from agents.tool import set_function_tool_failure_error_function
from agents.tool_context import ToolContext

import aifn
from aifn import dialects
from aifn.remote import schema_problems
from aifn_frameworks import common

_LISTS_LEFT_OUT = ("handoffs", "mcp_servers", "input_guardrails", "output_guardrails")


def adapt(thing: Any) -> Any:
    """Adapt a tool, or the function tools of an agent."""
    if isinstance(thing, agents.FunctionTool):
        return _Adapted(thing, agents.Agent("aifn"))
    return [_Adapted(tool, thing) for tool in thing.tools if isinstance(tool, agents.FunctionTool)]


class _Adapted(common.ForeignFunction):
    """Runs the tool under the SDK's own runner, so that its guardrails and timeout apply."""

    def __init__(self, tool: Any, agent: Any) -> None:
        super().__init__(tool, tool.name, tool.description, tool.params_json_schema)
        self.requires_approval = bool(tool.needs_approval)
        self._agent = agent
        function = getattr(tool, "__wrapped__", None)
        declared = common.context_type_of(function, agents.RunContextWrapper, ToolContext)
        self._context = common.RunContextValue("context", declared)
        self.trusted_parameters = self._context.parameters

    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        # Left as it is, the SDK would turn an exception into a result for the model.
        tool = set_function_tool_failure_error_function(copy.copy(self.underlying), None)
        tool.timeout_behavior = "raise_exception"
        tool.needs_approval = False  # The caller has got approval.
        call = testing.function_call(self.name, common.as_text(arguments), call_id=common.CALL_ID)
        agent = self._agent.clone(
            model=testing.ScriptedModel([[call]]),
            tools=[tool],
            tool_use_behavior="stop_on_first_tool",
            # The rest may ask a real model or a server, or judge the made-up question.
            **dict.fromkeys(["instructions", "prompt", "output_type", "hooks"]),
            **{key: [] for key in _LISTS_LEFT_OUT},
            model_settings=agents.ModelSettings(),
        )
        context = self._context.build(arguments.context)
        config = agents.RunConfig(tracing_disabled=True)
        try:
            run = await agents.Runner.run(agent, "", context=context, run_config=config)
        except agents.ModelBehaviorError as error:
            raise self._refusal(error, arguments) from None
        except agents.ToolTimeoutError as error:
            raise aifn.ToolError(str(error)) from None
        except agents.UserError as error:
            raise error.__cause__ or error from None
        guards: list[Any] = [*run.tool_input_guardrail_results, *run.tool_output_guardrail_results]
        for guard in guards:
            if guard.output.behavior["type"] == "reject_content":
                raise aifn.ToolError(guard.output.behavior["message"])
        item: Any = next(i for i in run.new_items if isinstance(i, agents.ToolCallOutputItem))
        sent = item.raw_item["output"]
        if isinstance(sent, str):
            return common.result_as_seen(item.output, sent)
        return common.result_of_parts(map(_part_in, sent))

    def _refusal(self, error: Exception, arguments: dict[str, Any]) -> aifn.ArgumentError:
        """The SDK keeps its reasons to itself by default, so the schema is asked for them."""
        if isinstance(error.__cause__, pydantic.ValidationError):
            return common.refusal(error.__cause__.errors())
        return aifn.ArgumentError(schema_problems(dict(arguments), self.json_schema) or str(error))


def _part_in(block: dict[str, Any]) -> str | aifn.AIContent:
    if block["type"] == "input_text":
        return str(block["text"])
    source = next(filter(None, map(block.get, ("image_url", "file_url", "file_data", "file_id"))))
    is_bare = "file_data" in block and not source.startswith("data:")
    return common.content_of_base64(source, None) if is_bare else common.content_of(source)


def export(function: aifn.AIFunction, services: aifn.ServiceProvider | None) -> Any:
    """Make a tool, strict if it can be, which asks for approval as the SDK's own do."""
    dialect = dialects.get("openai-responses-strict")
    if any(finding.severity == "error" for finding in dialect.assess(function)[1]):
        dialect = dialects.get("openai-responses")
    payload = dialect(function)

    async def call(run: Any, text: str) -> Any:
        try:
            values = dialect.restore(common.read_exactly(text, function), function)
            context = common.members_of(run.context, function)
            result = await function.invoke(
                aifn.AIFunctionArguments(values, context=context, services=services)
            )
        except Exception as error:
            if not isinstance(error, aifn.ArgumentError | aifn.ToolError):
                logging.getLogger("aifn").exception("%s failed", function.name)
            return aifn.text_for_model(error)
        contents = aifn.AIContent.parts_of(result)
        return [*map(_part, contents)] if contents else common.text_of(result)

    return agents.FunctionTool(
        function.name,
        function.description,
        payload["parameters"],
        call,
        strict_json_schema=payload["strict"],
        needs_approval=function.requires_approval,
    )


def _part(content: aifn.AIContent) -> Any:
    if not isinstance(content, aifn.DataContent):
        return agents.ToolOutputText(text=content.as_text())
    url = f"data:{content.media_type};base64,{content.base64}"
    if content.media_type.startswith("image/"):
        return agents.ToolOutputImage(image_url=url)
    return agents.ToolOutputFileContent(file_data=url, filename="result")
