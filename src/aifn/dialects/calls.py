"""Finding the tool calls in whatever was pasted from a provider's log."""

from collections.abc import Iterator, Sequence
from typing import Any

from aifn.dialects.wire import ToolCall, Wire
from aifn.functions.errors import ArgumentError

_REASON_KEYS = ("finish_reason", "stop_reason", "finishReason", "reason")
_CUT_OFF = ("length", "max_tokens", "MAX_TOKENS", "max_output_tokens", "schema_enforcement_failed")


def calls_in(document: Any, wires: Sequence[Wire]) -> Iterator[tuple[Wire, ToolCall]]:
    """Yield the calls in a call, a message, a whole response or a list of such.

    Raises:
        ArgumentError: The reply was cut off, so that arguments which look whole may not be.
    """
    pending = [document]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += reversed(node)
        elif isinstance(node, dict):
            reasons = (node[key] for key in _REASON_KEYS if node.get(key) in _CUT_OFF)
            if reason := next(reasons, None):
                raise ArgumentError(
                    f"the model's reply ended with {reason}, so its call is not whole"
                )
            readings = ((wire, call) for wire in wires if (call := wire.read_call(node)))
            if found := next(readings, None):
                yield found
            else:
                pending += reversed(node.values())
