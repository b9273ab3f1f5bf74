"""Making one tool call in a LangGraph run: a bare one, or the agent's with a scripted model."""

import asyncio
import copy
import dataclasses
from collections.abc import Iterator
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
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
        self._call = AIMessage("", tool_calls=[call])
        self._state = {"messages": [HumanMessage("Go.")], **state}
        self._store = store
        self._answer: ToolMessage | None = None
        self._interrupts: list[Any] = []

    def graph_for(self, tool: Any, agent: Any, node: Any) -> Any:
        """Build the graph. `node` is the agent's `ToolNode`, if there is an agent."""
        scripted: Any = RunnableLambda(lambda _: {"messages": [self._call]})
        if agent is not None and {"model", "tools"} <= agent.builder.nodes.keys():
            builder = copy.copy(agent.builder)
            model = dataclasses.replace(builder.nodes["model"], runnable=scripted)
            builder.nodes = builder.nodes | {"model": model}
        else:
            keys = dict.fromkeys(self._state, Any) | {
                "messages": Annotated[list[Any], add_messages]
            }
            make: Any = TypedDict
            builder = StateGraph(agent.builder.state_schema if agent else make("State", keys))
            builder.add_sequence([("model", scripted), ("tools", node or ToolNode([tool]))])
            builder.add_edge(START, "model")
        store = self._store or getattr(agent, "store", None) or InMemoryStore()
        return builder.compile(InMemorySaver(serde=_Unserialized()), store=store)

    async def answer(self, graph: Any, config: Any, context: Any, *, is_async: bool) -> ToolMessage:
        """Run until the call is answered, putting each `interrupt()` to the client."""
        given: Any = self._state
        config = {"configurable": {"thread_id": "aifn", **config["configurable"]}}
        options = {"context": context, "stream_mode": ["updates", "custom"]}
        while True:
            if is_async:
                async for chunk in graph.astream(given, config, **options):
                    if self._is_last(chunk):
                        break
            else:
                chunks = graph.stream(given, config, **options)
                await asyncio.to_thread(any, map(self._is_last, chunks))
                chunks.close()
            if self._answer is not None:
                return self._answer
            if not self._interrupts:
                raise aifn.ToolError("the run ended with no answer to the call for the model")
            given = Command(resume=await _resumption(self._interrupts.pop().value))

    def _is_last(self, chunk: tuple[str, Any]) -> bool:
        mode, data = chunk
        if mode == "custom":
            aifn.log(data)
            return False
        self._interrupts += data.get("__interrupt__", ())
        for update in _updates(data):
            messages = update.get("messages", ())
            for message in messages if isinstance(messages, list) else [messages]:
                if getattr(message, "tool_call_id", None) == common.CALL_ID:
                    self._answer = message
                    if rest := {key: value for key, value in update.items() if key != "messages"}:
                        aifn.log(f"the state is updated with {common.shown(rest)}")
        return self._answer is not None


def _updates(data: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for value in data.values():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, dict):
                yield each


async def _resumption(value: Any) -> Any:
    if isinstance(value, dict) and "action_requests" in value:  # The caller has got approval.
        return {"decisions": [{"type": "approve"} for _ in value["action_requests"]]}
    return (await aifn.ask_client("aifn/input", {"message": common.shown(value)}))["value"]


class _Unserialized(list[Any]):
    """Keeps checkpoints as the objects that they are, since a fake in the state may be anything."""

    def __bool__(self) -> bool:
        return True

    def dumps_typed(self, value: Any) -> tuple[str, bytes]:
        self.append(value)
        return "object", b"%d" % (len(self) - 1)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return copy.copy(self[int(data[1])])
