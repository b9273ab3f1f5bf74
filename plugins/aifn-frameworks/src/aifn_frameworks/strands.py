"""Strands Agents. A call goes through an agent's tool executor, and so through its hooks."""

import copy
import mimetypes
from typing import Any

from strands import Agent
from strands.agent.state import AgentState
from strands.models import Model
from strands.tools.executors._executor import ToolExecutor

import aifn
from aifn_frameworks import common
from aifn_frameworks.holders import unpack


def adapt(thing: Any) -> Any:
    """Adapt a tool, or the tools of an agent. The call's context is its invocation state."""
    if isinstance(thing, Agent):
        return [_Adapted(tool, thing) for tool in unpack(thing)]
    return _Adapted(thing, None)


class _NoModel(Model):  # type: ignore[misc]
    """An agent that is given no model makes a client of Amazon Bedrock."""

    def get_config(self) -> dict[str, Any]:
        return {}

    def stream(self, *_: Any, **__: Any) -> Any:
        raise aifn.BindingError("the tool asked its agent's model, but it has no agent")

    update_config = structured_output = stream


class _Adapted(common.ForeignFunction):
    def __init__(self, tool: Any, agent: Any) -> None:
        spec = tool.tool_spec
        schema = spec["inputSchema"].get("json", spec["inputSchema"])
        super().__init__(tool, tool.tool_name, spec.get("description"), schema)
        self._agent = agent

    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        use = {"toolUseId": common.CALL_ID, "name": self.name, "input": common.as_parsed(arguments)}
        agent = self._agent_for(arguments.context)
        agent.messages.append({"role": "assistant", "content": [{"toolUse": use}]})
        last = await _last_event(agent, use, dict(arguments.context))
        if getattr(last, "exception", None):
            code = getattr(self.underlying, "_tool_func", None)
            raise self.blamed(last.exception, arguments, code)
        blocks = last.tool_result.get("content")
        if not isinstance(blocks, list) or not all(isinstance(each, dict) for each in blocks):
            raise aifn.ResultError("has a `status`, so its `content` must be a list of blocks")
        parts = [*map(_part_in, blocks)]
        if last.tool_result["status"] == "error":
            raise aifn.ToolError("\n".join(map(common.shown, parts)))
        if any(isinstance(part, aifn.AIContent) for part in parts):
            return common.result_of_parts(
                part if isinstance(part, aifn.AIContent) else common.text_of(part) for part in parts
            )
        return parts[0] if len(parts) == 1 else parts

    def _agent_for(self, context: dict[Any, Any]) -> Any:
        """Give the call an agent of its own, with the state that earlier calls have left."""
        if self._agent is None:
            agent = Agent(_NoModel(), tools=[self.underlying], callback_handler=None)
        else:
            agent = copy.copy(self._agent)
            agent.tool_caller = type(agent.tool_caller)(agent)
            agent._interrupt_state = type(agent._interrupt_state)()
        agent.messages = [*agent.messages, {"role": "user", "content": [{"text": "Go."}]}]
        given = common.object_in(context, "state")
        data = common.lasting_state("strands", given, agent.state.get())
        agent.state = AgentState()
        agent.state._data = data
        return agent


async def _last_event(agent: Any, use: dict[str, Any], invocation_state: dict[Any, Any]) -> Any:
    """Run the call until it has a result, putting each interrupt to the client."""
    while True:
        *_, last = [each async for each in ToolExecutor._stream(agent, use, [], invocation_state)]
        if not hasattr(last, "interrupts"):
            return last
        for interrupt in last.interrupts:
            interrupt.response = await common.asked(interrupt.reason or interrupt.name)


def _part_in(block: dict[str, Any]) -> Any:
    for kind in block.keys() & {"image", "document", "video"}:
        match block[kind]:
            case {"format": extension, "source": {"bytes": bytes(data)}}:
                known = mimetypes.guess_type(f"file.{extension}")[0]
                return common.content_of(data, f"image/{extension}" if kind == "image" else known)
    return block.get("text", block.get("json", block))
