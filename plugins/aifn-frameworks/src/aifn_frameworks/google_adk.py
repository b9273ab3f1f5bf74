"""Google's Agent Development Kit. A call goes through its runner, with a scripted model."""

import contextlib
import copy
from collections.abc import AsyncIterator
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types

import aifn
from aifn.remote import schema_problems
from aifn_frameworks.common import CALL_ID, structured
from aifn_frameworks.foreign import ForeignFunction, as_parsed
from aifn_frameworks.toolkits import of_adk


def adapt(thing: Any, keep: object) -> Any:
    """Adapt a tool, or the function tools of an agent, whose callbacks then apply."""
    if not isinstance(thing, LlmAgent):
        return _Adapted(thing, LlmAgent(name="aifn")) if of_adk([thing]) else []
    return [_Adapted(tool, thing) for tool in of_adk(thing.tools)]


class _Model(BaseLlm):  # type: ignore[misc]
    call: Any

    async def generate_content_async(self, *_: Any, **__: Any) -> AsyncIterator[Any]:
        yield LlmResponse(
            content=types.Content(role="model", parts=[types.Part(function_call=self.call)])
        )


class _Adapted(ForeignFunction):
    def __init__(self, tool: Any, agent: Any) -> None:
        declared = tool._get_declaration()
        older = declared.parameters and declared.parameters.json_schema
        schema = declared.parameters_json_schema or (
            older and older.model_dump(mode="json", by_alias=True, exclude_none=True)
        )
        super().__init__(tool, tool.name, declared.description, schema)
        self.requires_approval = bool(getattr(tool, "_require_confirmation", False))
        self._agent = agent

    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        tool: Any = copy.copy(self.underlying)
        tool._require_confirmation = False  # The caller has got approval.
        call = types.FunctionCall(id=CALL_ID, name=self.name, args=as_parsed(arguments))
        changes = {"model": _Model(model="aifn", call=call), "tools": [tool], "sub_agents": []}
        state = {key: structured(value) for key, value in arguments.context.items()}
        try:
            response = await _first_response(self._agent.clone(changes), state)
        except Exception as error:
            raise self.blamed(error, arguments, getattr(tool, "func", tool.run_async)) from None
        if [*response] == ["error"] and "Invoking `" in str(response["error"])[:200]:
            problems = schema_problems(dict(arguments), self.json_schema)
            raise aifn.ArgumentError(problems or str(response["error"]))
        return response["result"] if [*response] == ["result"] else response


async def _first_response(agent: Any, state: dict[str, Any]) -> dict[str, Any]:
    runner = InMemoryRunner(agent, app_name="aifn")
    session = await runner.session_service.create_session(
        app_name="aifn", user_id="aifn", state=state
    )
    message = types.Content(role="user", parts=[types.Part(text="Go.")])
    events = runner.run_async(user_id="aifn", session_id=session.id, new_message=message)
    async with contextlib.aclosing(events):
        async for event in events:
            for answer in event.get_function_responses():
                return dict(answer.response or {})
    raise aifn.AifnError("the agent's run ended before it called the tool")
