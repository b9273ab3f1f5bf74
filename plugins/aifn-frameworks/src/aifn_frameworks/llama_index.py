"""LlamaIndex."""

import copy
import inspect
from pathlib import Path
from typing import Any

from llama_index.core.tools import BaseTool, adapt_to_async_tool
from llama_index.core.workflow import Context, StartEvent, StopEvent, Workflow, step
from workflows.context.state_store import DictState, InMemoryStateStore

import aifn
from aifn_frameworks import common
from aifn_frameworks.holders import unpack


def adapt(thing: Any) -> Any:
    """Adapt a tool, or the tools of an agent. LlamaIndex validates no arguments."""
    if isinstance(thing, BaseTool):
        return _Adapted(thing, {})
    return [_Adapted(tool, thing.initial_state) for tool in unpack(thing)]


class _Adapted(common.ForeignFunction):
    """Calls the tool as agents do, which is always by `acall`."""

    def __init__(self, tool: Any, initial_state: dict[str, Any]) -> None:
        definition = tool.metadata.to_openai_tool(skip_length_check=True)["function"]
        super().__init__(tool, *map(definition.get, ("name", "description", "parameters")))
        self._initial_state = initial_state
        self._context_name = getattr(tool, "ctx_param_name", None)
        if self._context_name:
            self.trusted_parameters = [aifn.Parameter(self._context_name, default=None)]
        self._code = getattr(tool, "real_fn", None)
        async_body = getattr(tool, "async_fn", None)
        is_users = async_body and not async_body.__module__.startswith("llama_index.core.")
        self._has_two_bodies = is_users and not inspect.iscoroutinefunction(self._code)
        if is_users:
            self._code = async_body

    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        if self._has_two_bodies:
            self.say_once(f"{self.name} has two bodies, and this runs the async one, as agents do")
        try:
            output = await self._output(common.as_parsed(arguments), arguments.context)
        except aifn.AifnError:
            raise
        except Exception as error:
            raise self.blamed(error, arguments, self._code) from None
        if output.is_error:
            raise aifn.ToolError(output.content)
        if all(block.block_type == "text" for block in output.blocks):
            is_empty = not output.blocks and output.raw_output == []
            return [] if is_empty else common.result_as_seen(output.raw_output, output.content)
        return common.result_of_parts(map(_part_in, output.blocks))

    async def _output(self, given: dict[str, Any], known: dict[Any, Any]) -> Any:
        tool, name = adapt_to_async_tool(self.underlying), self._context_name
        if not name or name in known:
            return await tool.acall(**given | ({name: known[name]} if name else {}))
        store = common.lasting("llama_index", lambda: InMemoryStateStore(DictState()))
        async with store.edit_state() as held:
            state, seeds = held.get("state", {}), common.object_in(known, "state")
            held["state"] = common.seeded(state, "llama_index", seeds, self._initial_state)
        return await _in_a_workflow(lambda context: tool.acall(**given | {name: context}), store)


async def _in_a_workflow(call: Any, shared_store: Any) -> Any:
    """Give `call` the `Context` of a running workflow, with the store that all calls share."""
    outputs, errors = [], []

    class Sharing(Context):  # type: ignore[misc]
        store = shared_store

    class OneCall(Workflow):  # type: ignore[misc]
        @step  # type: ignore[untyped-decorator]
        async def make(self, context: Context, event: StartEvent) -> StopEvent:
            sharing = copy.copy(context)
            sharing.__class__ = Sharing
            try:
                outputs.append(await call(sharing))
            except Exception as error:  # The workflow would wrap it, or wait for an event.
                errors.append(error)
            return StopEvent()

    await OneCall(timeout=None).run()
    if errors:
        raise errors[0]
    return outputs[0]


def _part_in(block: Any) -> str | aifn.AIContent:
    kind = block.block_type
    if not hasattr(block, f"resolve_{kind}"):
        return str(block.text) if kind == "text" else common.shown(block)
    media_type = f"audio/{block.format}" if kind == "audio" else getattr(block, f"{kind}_mimetype")
    if block.path or block.url:
        return common.content_of(Path(block.path) if block.path else str(block.url), media_type)
    return common.content_of(getattr(block, f"resolve_{kind}")().read(), media_type)
