"""Agno. A call goes through the code with which its models read and run a tool call."""

import contextlib
import copy
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any

from agno.agent import Agent
from agno.exceptions import AgentRunException
from agno.models.base import Model
from agno.run import RunContext
from agno.tools import Toolkit
from agno.utils.functions import get_function_call

import aifn
from aifn_frameworks import common
from aifn_frameworks.holders import unpack


def adapt(thing: Any, agent: Any = None) -> Any:
    """Adapt a tool, or those of a toolkit or an agent."""
    if isinstance(thing, Agent):
        return [adapt(tool, thing) for tool in unpack(thing)]
    if not isinstance(thing, Toolkit):
        return _Adapted(thing, None, agent)
    plain, awaited = thing.functions, getattr(thing, "async_functions", {})
    return [
        _Adapted(tool, awaited.get(name) if name in plain else None, agent)
        for name, tool in (awaited | plain).items()
    ]


class _NoModel(Model):  # type: ignore[misc]
    """Lends its methods for running a tool call. It is asked nothing."""

    invoke = ainvoke = invoke_stream = ainvoke_stream = None
    _parse_provider_response = _parse_provider_response_delta = None


class _Adapted(common.ForeignFunction):
    def __init__(self, tool: Any, async_twin: Any, agent: Any) -> None:
        self._prepared = prepared = _prepared(tool)
        super().__init__(tool, prepared.name, prepared.description, prepared.parameters)
        self.requires_approval = bool(prepared.requires_confirmation)
        self._async_twin = async_twin and _prepared(async_twin)
        self._agent = agent

    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        is_twin = self._async_twin and self.runs_async_body(arguments.context)
        tool = (self._async_twin if is_twin else self._prepared).model_copy()
        tool._agent = common.lasting(("agno", id(self._agent)), lambda: _copy_of(self._agent))
        given = common.object_in(arguments.context, "session_state")
        state = common.lasting_state("agno", given, tool._agent.session_state)
        tool._run_context = run = _run_context(tool._agent, state, arguments.context)
        call = get_function_call(
            self.name, common.as_text(arguments), common.CALL_ID, {self.name: tool}
        )
        for key, value in call.arguments.items():
            if isinstance(arguments[key], str) and not isinstance(value, str):
                aifn.log(f"Agno reads the text {arguments[key]!r} of {key} as {value}")
        errors: list[Exception] = []
        message = await _answer(call, errors)
        if run.session_state is not state:  # The tool has put another in its place.
            state.clear()
            state.update(run.session_state or {})
        if not message.tool_call_error:
            text, media = str(message.content or ""), [*_media_in(message)]
            if media:
                return common.result_of_parts([text, *media])
            return common.result_as_seen(call.result, text)
        if errors and not isinstance(errors[0], AgentRunException):
            raise self.blamed(errors[0], arguments, tool.entrypoint)
        raise aifn.ToolError(str(message.content))


def _prepared(tool: Any) -> Any:
    tool = tool.model_copy(deep=True)
    tool.process_entrypoint()
    return tool


def _copy_of(agent: Any) -> Any:
    """Make an agent for one case, so that the next does not see what a tool does to it."""
    agent = copy.copy(agent) or Agent(telemetry=False)
    agent.session_state = common.copied(agent.session_state)
    return agent


def _run_context(agent: Any, state: dict[str, Any], known: dict[Any, Any]) -> Any:
    """Make the context of a run, whose `dependencies` are the agent's and the call's context."""
    names = {
        "run_id": "aifn",
        "session_id": known.get("session_id", agent.session_id or "aifn"),
        "user_id": known.get("user_id", agent.user_id),
    }
    state |= {f"current_{key}": value for key, value in names.items() if value}
    context = RunContext(**names, session_state=state, metadata=copy.copy(agent.metadata))
    context.dependencies = {k: v for k, v in (agent.dependencies or {}).items() if k not in known}
    if context.dependencies:
        from agno.agent._run import resolve_run_dependencies  # Version 2 has it elsewhere.

        resolve_run_dependencies(agent, context)
    context.dependencies |= known
    return context


async def _answer(call: Any, errors: list[Exception]) -> Any:
    """Run a call, and return the message for the model. Agno keeps only the text of `errors`."""
    tool, model, messages = call.function, _NoModel(id="aifn"), list[Any]()
    hooks = tool._agent.tool_hooks or tool.tool_hooks or []
    code = inspect.unwrap(tool.entrypoint)
    is_async = inspect.isasyncgenfunction(code) or any(
        map(inspect.iscoroutinefunction, [code, *hooks])
    )
    tool.tool_hooks = [*hooks, _keeping_hook(errors, is_async=is_async)]
    if is_async:
        async for _ in model.arun_function_calls([call], messages, skip_pause_check=True):
            pass
    else:
        await common.on_tool_thread(lambda: [*model.run_function_call(call, messages)])
    return messages[0]


def _keeping_hook(errors: list[Exception], *, is_async: bool) -> Callable[..., Any]:
    """Make the innermost hook, which keeps what the tool raises, or the generator that it gives."""

    @contextlib.contextmanager
    def keeping() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            errors.append(error)
            raise

    def items_of(generator: Any) -> Iterator[Any]:
        with keeping():
            yield from generator

    async def async_items_of(generator: Any) -> AsyncIterator[Any]:
        with keeping():
            async for item in generator:
                yield item

    def watched(result: Any) -> Any:
        if inspect.isasyncgen(result):
            return async_items_of(result)
        return items_of(result) if inspect.isgenerator(result) else result

    def hook(function_call: Any, arguments: dict[str, Any]) -> Any:
        with keeping():
            return watched(function_call(**arguments))

    async def async_hook(function_call: Any, arguments: dict[str, Any]) -> Any:
        with keeping():
            return watched(await function_call(**arguments))

    return async_hook if is_async else hook


def _media_in(message: Any) -> Iterator[aifn.AIContent]:
    kinds = {"image": message.images, "audio": message.audio, "video": message.videos}
    for kind, items in (kinds | {"application": message.files}).items():
        for each in items or ():
            media_type = each.mime_type or (each.format and f"{kind}/{each.format}")
            if each.content is not None:
                data = each.content.encode() if isinstance(each.content, str) else each.content
                default = "image/jpeg" if kind == "image" else None
                yield common.content_of(data, media_type or default)
            else:
                source = Path(each.filepath) if each.filepath else str(each.url or each.id)
                yield common.content_of(source, media_type)
