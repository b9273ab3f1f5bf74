"""Making one tool call in a LangGraph run: a bare one, or the agent's with a scripted model."""

import asyncio
import copy
import dataclasses
import typing
from collections.abc import Iterator
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

import aifn
from aifn_frameworks import common


class Run:
    """A run that makes one call and ends as soon as it is answered, so no model is ever asked."""

    def __init__(self, call: dict[str, Any], state: dict[str, Any], store: Any) -> None:
        """The run starts from `state`, and writes its updates there, except for the messages."""
        self._call = AIMessage("", tool_calls=[call])
        self._state = state
        self._store = store
        self._answer: ToolMessage | None = None
        self._interrupts: list[Any] = []

    def graph_for(self, tool: Any, agent: Any, node: Any, state_type: Any) -> Any:
        """Build the graph. `node` is the agent's `ToolNode`, if there is an agent."""
        scripted: Any = RunnableLambda(lambda _: {"messages": [self._call]})
        if agent is not None and {"model", "tools"} <= agent.builder.nodes.keys():
            builder = copy.copy(agent.builder)
            model = dataclasses.replace(builder.nodes["model"], runnable=scripted)
            builder.nodes = builder.nodes | {"model": model}
        else:
            builder = StateGraph(agent.builder.state_schema if agent else self._schema(state_type))
            builder.add_sequence([("model", scripted), ("tools", node or ToolNode([tool]))])
            builder.add_edge(START, "model")
        store = self._store or getattr(agent, "store", None)
        return builder.compile(store=store or common.lasting("store", InMemoryStore))

    def _schema(self, declared: Any) -> Any:
        """Without an agent, the state has the keys that the tool declares, and those in use."""
        is_declared = isinstance(declared, type)
        keys = typing.get_type_hints(declared, include_extras=True) if is_declared else {}
        messages = {"messages": Annotated[list[Any], add_messages]}
        make: Any = TypedDict
        return make("State", dict.fromkeys(self._state, Any) | keys | messages)

    def _start(self, graph: Any, config: Any) -> None:
        """Put the state in a checkpoint. As input, it would go through its reducers once more."""
        graph.checkpointer = saver = InMemorySaver(serde=_Unserialized())
        values = {key: value for key, value in self._state.items() if key != "messages"}
        versions: Any = dict.fromkeys(values, saver.get_next_version(None, None))
        checkpoint: Any = {"channel_values": values, "channel_versions": versions}
        thread: Any = {"configurable": config["configurable"] | {"checkpoint_ns": ""}}
        saver.put(thread, empty_checkpoint() | checkpoint, {"step": -1}, versions)

    async def answer(self, graph: Any, config: Any, context: Any, *, is_async: bool) -> ToolMessage:
        """Run until the call is answered, putting each `interrupt()` to the client."""
        given: Any = {"messages": self._state.get("messages", [HumanMessage("Go.")])}
        config = {"configurable": {"thread_id": "aifn", **config["configurable"]}}
        self._start(graph, config)
        options = {"context": context, "stream_mode": ["updates", "custom"]}
        while True:
            if is_async:
                async for chunk in graph.astream(given, config, **options):
                    if self._is_last(graph, chunk):
                        break
            else:
                chunks = graph.stream(given, config, **options)
                await asyncio.to_thread(any, (self._is_last(graph, each) for each in chunks))
                chunks.close()
            if self._answer is not None:
                return self._answer
            if not self._interrupts:
                raise aifn.ToolError("the run ended with no answer to the call for the model")
            given = Command(resume=await _resumption(self._interrupts.pop().value))

    def _is_last(self, graph: Any, chunk: tuple[str, Any]) -> bool:
        mode, data = chunk
        if mode == "custom":
            aifn.log(data)
            return False
        self._interrupts += data.get("__interrupt__", ())
        for update in _updates(data):
            self._keep(graph, update)
            messages = update.get("messages", ())
            for message in messages if isinstance(messages, list) else [messages]:
                if getattr(message, "tool_call_id", None) == common.CALL_ID:
                    self._answer = message
                    rest = {key: value for key, value in update.items() if key != "messages"}
                    if rest:
                        aifn.log(f"the state is updated with {common.shown(rest)}")
        return self._answer is not None

    def _keep(self, graph: Any, update: dict[str, Any]) -> None:
        """Reduce an update into the state as it is now, since calls may overlap."""
        for key in update.keys() & graph.channels.keys() - {"messages"}:
            channel = graph.channels[key]
            if not isinstance(channel, EphemeralValue | UntrackedValue):
                is_set = key in self._state
                channel = channel.from_checkpoint(self._state[key]) if is_set else channel.copy()
                channel.update([update[key]])
                self._state[key] = channel.get()

    def keep_undeclared(self, graph: Any, returned: list[Any]) -> None:
        """Keep the keys that a graph without an agent has dropped, which the real one may have."""
        for each in returned:
            if isinstance(each, Command) and isinstance(each.update, dict):
                for key in each.update.keys() - graph.channels.keys():
                    self._state[key] = each.update[key]
                    aifn.log(f"the state is updated with {common.shown({key: each.update[key]})}")


def _updates(data: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for value in data.values():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, dict):
                yield each


async def _resumption(value: Any) -> Any:
    if isinstance(value, dict) and "action_requests" in value:  # The caller has got approval.
        return {"decisions": [{"type": "approve"} for _ in value["action_requests"]]}
    return await common.asked(value)


class _Unserialized:
    """Keeps checkpoints as the objects that they are, since a fake in the state may be anything."""

    def __init__(self) -> None:
        self._values: list[Any] = []

    def dumps_typed(self, value: Any) -> tuple[str, bytes]:
        self._values.append(value)
        return "object", b"%d" % (len(self._values) - 1)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return common.copied(self._values[int(data[1])])
