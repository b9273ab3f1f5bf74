"""How a provider writes a tool's definition, a call of it, and the answer."""

import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from aifn.common.errors import ArgumentError
from aifn.common.limits import Limits
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.results.result_type import any_to_json
from aifn.schema import text as json_text
from aifn.schema.walk import JsonSchema

_REASON_KEYS = ("finish_reason", "stop_reason", "finishReason", "stopReason", "reason")
_CUT_OFF = (
    "length", "model_length", "max_tokens", "MAX_TOKENS", "max_output_tokens", "incomplete",
    "model_context_window_exceeded", "budget_exceeded", "requires_continuation",
    "schema_enforcement_failed", "malformed_tool_use",
)  # fmt: skip


@dataclass(frozen=True)
class ToolCall:
    """A tool call, as read from a provider's message."""

    id: Any
    """The provider's ID for the call, which the reply repeats. `None` if it has none."""
    name: str
    """The name of the tool."""
    arguments: Any
    """The arguments as they were sent: a dictionary, JSON text or `None`."""

    def read_arguments(self, limits: Limits) -> dict[str, Any]:
        """Return the arguments as a dictionary, which is empty for `None` or blank text.

        Raises:
            ArgumentError: They are not a JSON object, repeat a key, or exceed the limits.
        """
        given = self.arguments
        if isinstance(given, dict):
            json_text.check_depth(given, limits)
            return given
        text = given if isinstance(given, str | None) else json_text.dumps(given)
        return json_text.parse_arguments(text or "", limits, refuse_duplicates=True)


class Wire(abc.ABC):
    """How a provider spells a tool's definition, a call of it, and the reply.

    A subclass must implement `definition`. The other methods are needed only to run calls that were
    pasted in the provider's format.
    """

    @abc.abstractmethod
    def definition(self, function: AIFunctionDeclaration, parameters: JsonSchema) -> Any:
        """Return the tool's entry for a request. `parameters` is its rewritten schema."""

    def read_call(self, node: dict[str, Any]) -> ToolCall | None:
        """Return the call if this JSON object is one in the provider's format, or else `None`."""
        return None

    def reply(self, call: ToolCall, result: Any, function: AIFunctionDeclaration) -> Any:
        """Return the message that gives the model a call's result, or a list of messages."""
        return any_to_json(result)

    def error_reply(self, call: ToolCall, message: str) -> Any:
        """Return the message that tells the model that a call failed, and why."""
        return {"error": message}


def name_and_description(function: AIFunctionDeclaration) -> dict[str, Any]:
    """Return a tool's name, and its description if it has one."""
    described = {"description": function.description} if function.description else {}
    return {"name": function.name} | described


def calls_in(document: Any, wires: Sequence[Wire]) -> Iterator[tuple[Wire, ToolCall]]:
    """Yield the calls in a call, a message, a whole response or a list of such.

    Raises:
        ArgumentError: The reply was cut off, so that arguments which look whole may not be.
    """
    pending = [*map(_in_full, reversed(document if isinstance(document, list) else [document]))]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += reversed(node)
        elif isinstance(node, dict):
            _refuse_if_cut_off(node)
            for wire in wires:
                call = wire.read_call(node)
                if call:
                    yield wire, call
                    break
            else:
                pending += reversed(node.values())


def _in_full(pasted: Any) -> Any:
    """Give a bare name and arguments the marks of the provider that spells them so.

    With other keys, or inside another object, they are in some format that aifn does not know.
    """
    match pasted:
        case {"name": _, "input": _, **rest} if rest.keys() <= {"id"}:
            return {"type": "tool_use", **pasted}
        case {"name": _, "args": _, **rest} if rest.keys() <= {"id"}:
            return {"functionCall": pasted}
        case {"name": _, "arguments": str(), **rest} if not rest:
            return {"function": pasted}
        case {"name": _, "arguments": dict(), **rest} if rest.keys() <= {"_meta"}:
            return {"method": "tools/call", "params": pasted}
    return pasted


def _refuse_if_cut_off(node: dict[str, Any]) -> None:
    reasons = [*map(node.get, _REASON_KEYS)]
    # A tool's result in the same conversation may have a `status` too.
    if "id" in node and node.keys() & {"output", "steps", "outputs", "arguments"}:
        reasons.append(node.get("status"))
    for reason in reasons:
        if reason in _CUT_OFF:
            raise ArgumentError(f"the model's reply ended with {reason}, so its call is not whole")
