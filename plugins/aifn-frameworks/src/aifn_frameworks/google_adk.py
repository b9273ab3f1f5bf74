"""Google's Agent Development Kit. A call goes through its runner, with a scripted model."""

import contextlib
import copy
from collections.abc import AsyncIterator
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.artifacts import InMemoryArtifactService
from google.adk.memory import InMemoryMemoryService
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai import types

import aifn
from aifn.remote import schema_problems
from aifn_frameworks import common
from aifn_frameworks.holders import of_adk


def adapt(thing: Any) -> Any:
    """Adapt a tool, or the function tools of an agent, whose callbacks then apply."""
    if not isinstance(thing, LlmAgent):
        return _Adapted(thing, LlmAgent(name="aifn")) if of_adk([thing]) else []
    return [_Adapted(tool, thing) for tool in of_adk(thing.tools)]


class _Model(BaseLlm):  # type: ignore[misc]
    call: Any

    async def generate_content_async(self, *_: Any, **__: Any) -> AsyncIterator[Any]:
        content = types.Content(role="model", parts=[types.Part(function_call=self.call)])
        usage = types.GenerateContentResponseUsageMetadata()  # Without it, ADK logs a warning.
        yield LlmResponse(content=content, usage_metadata=usage)


class _Adapted(common.ForeignFunction):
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
        sent = common.as_parsed(arguments)
        call = types.FunctionCall(id=common.CALL_ID, name=self.name, args=sent)
        changes = {"model": _Model(model="aifn", call=call), "tools": [tool], "sub_agents": []}
        given = {key: common.structured(value) for key, value in arguments.context.items()}
        if isinstance(given.get("state"), dict):
            given |= given["state"]
        state = common.lasting_state("adk", given)
        try:
            answer = await _first_answer(self._agent.clone(changes), state)
        except Exception as error:
            raise self.blamed(error, arguments, getattr(tool, "func", tool.run_async)) from None
        if answer is None and tool.is_long_running:
            return self.say_once("the tool runs on, and the model gets no answer yet")
        if answer is None:
            raise aifn.AifnError("the agent's run ended before it called the tool")
        response = dict(answer.response or {})
        if [*response] == ["error"] and "Invoking `" in str(response["error"])[:200]:
            problems = schema_problems(dict(arguments), self.json_schema)
            raise aifn.ArgumentError(problems or str(response["error"]))
        value = response["result"] if [*response] == ["result"] else response
        if not answer.parts:
            return value
        text = common.text_of(aifn.to_json_value(value)) if response else ""
        return common.result_of_parts([text, *map(_part_in, answer.parts)])


def _part_in(part: Any) -> aifn.AIContent:
    if part.inline_data:
        return common.content_of(part.inline_data.data, part.inline_data.mime_type)
    return common.content_of(part.file_data.file_uri, part.file_data.mime_type)


class _Sessions(InMemorySessionService):  # type: ignore[misc]
    """Gives a session the state itself, not a copy, as the calls of one run have it."""

    def __init__(self, state: dict[str, Any]) -> None:
        super().__init__()
        self._state = state

    async def get_session(self, **names: Any) -> Any:
        session = await super().get_session(**names)
        session.state = self._state
        return session


async def _first_answer(agent: Any, state: dict[str, Any]) -> Any:
    """Run the agent until it has a function's response."""
    runner = Runner(
        app_name="aifn",
        agent=agent,
        session_service=_Sessions(state),
        artifact_service=common.lasting("artifacts", InMemoryArtifactService),
        memory_service=common.lasting("memory", InMemoryMemoryService),
    )
    names = {"user_id": str(state.get("user_id", "aifn")), "session_id": "aifn"}
    await runner.session_service.create_session(app_name="aifn", **names)
    message = types.Content(role="user", parts=[types.Part(text="Go.")])
    async with contextlib.aclosing(runner.run_async(new_message=message, **names)) as events:
        async for event in events:
            for answer in event.get_function_responses():
                return answer
    return None
