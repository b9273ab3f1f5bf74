"""Agno."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

from agno.exceptions import AgentRunException
from agno.run import RunContext
from agno.tools.function import Function, FunctionCall

import aifn
from aifn_frameworks.common import CALL_ID
from aifn_frameworks.foreign import ForeignFunction, as_parsed, on_tool_thread


def adapt(thing: Any, keep: object) -> Any:
    """Adapt a tool, or those of a toolkit. The call's context is the run's `dependencies`."""
    if not isinstance(thing, Function):
        tools = getattr(thing, "async_functions", {}) | thing.functions
        return [adapt(tool, keep) for tool in tools.values()]
    tool = thing.model_copy(deep=True)
    tool.process_entrypoint()
    adapted = _Adapted(thing, tool.name, tool.description, tool.parameters)
    adapted.prepared, adapted.requires_approval = tool, bool(tool.requires_confirmation)
    return adapted


class _Adapted(ForeignFunction):
    prepared: Any

    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        tool, errors = self.prepared.model_copy(), list[Exception]()
        code, known = tool.entrypoint, dict(arguments.context)
        tool._run_context = RunContext(CALL_ID, CALL_ID, dependencies=known, session_state={})
        is_async = inspect.iscoroutinefunction(inspect.unwrap(code))

        # Agno keeps only the text of an exception, so the innermost hook keeps the rest.
        def keeping(function_call: Any, arguments: dict[str, Any]) -> Any:
            with _kept_in(errors):
                return function_call(**arguments)

        async def keeping_async(function_call: Any, arguments: dict[str, Any]) -> Any:
            with _kept_in(errors):
                return await function_call(**arguments)

        tool.tool_hooks = [*(tool.tool_hooks or ()), keeping_async if is_async else keeping]
        call = FunctionCall(function=tool, arguments=as_parsed(arguments), call_id=CALL_ID)
        try:
            done = await (call.aexecute() if is_async else on_tool_thread(call.execute))
        except AgentRunException as error:
            raise aifn.ToolError(str(error)) from None
        if done.status == "failure":
            raise self.blamed(errors[0], arguments, code) if errors else aifn.ToolError(done.error)
        return "".join(map(str, done.result)) if inspect.isgenerator(done.result) else done.result


@contextlib.contextmanager
def _kept_in(errors: list[Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        errors.append(error)
        raise
