"""A tool call that was pasted from a provider's log, and the reply to it."""

import contextlib
from dataclasses import dataclass
from typing import Any

from aifn.common.errors import ArgumentError, TargetError
from aifn.common.limits import Limits
from aifn.common.wording import join, suggest_or_list
from aifn.console.failures import Failure
from aifn.console.items import in_file, read_bytes
from aifn.dialects import Dialect, ToolCall, Wire
from aifn.dialects.wire import calls_in
from aifn.functions.base import AIFunction
from aifn.host.collecting import Tool, pick
from aifn.host.host import Host
from aifn.schema import text as json_text
from aifn.schema.validate import JsonValidator


@dataclass(frozen=True)
class Pasted:
    """A call, the form that it came in, and the tool that it means."""

    wire: Wire
    call: ToolCall
    tool: Tool

    def likely_dialect(
        self, arguments: dict[str, Any], function: AIFunction, host: Host
    ) -> str | None:
        """Name a dialect of this provider's in whose special form the arguments are."""
        for dialect in (d for d in host.dialects.all() if type(d.wire) is type(self.wire)):
            schema, _ = dialect.assess(function)
            with contextlib.suppress(ArgumentError):
                is_special = dialect.restore(arguments, function) != arguments
                if is_special and schema and JsonValidator(schema).is_valid(arguments):
                    return dialect.name
        return None


def read_pasted(source: str, target: str, host: Host, dialect: Dialect | None) -> Pasted:
    """Read the one call in a file that is for a tool of this target."""
    wires = [each.wire for each in (*filter(None, [dialect]), *host.dialects.all())]
    data = read_bytes(source, Limits(**host.settings.limits))
    try:
        calls = list(
            calls_in(json_text.parse(json_text.decode(data), refuse_duplicates=True), wires)
        )
        if not calls:
            raise ArgumentError("there is no tool call in it; for bare arguments, use --args")
    except ArgumentError as error:
        raise in_file(source, error) from None
    tools = host.tools_of([target])
    found = [
        Pasted(wire, call, tool) for wire, call in calls if (tool := pick(tools, call.name, target))
    ]
    if not found:
        name = calls[0][1].name
        hint = suggest_or_list(name, [tool.name for tool in tools])
        raise TargetError(f"the call is for {name!r}, and {target} has no such tool{hint}")
    if len(found) > 1:
        names = list(dict.fromkeys(each.call.name for each in found))
        fix = "name one tool, or keep one call" if names[1:] else "keep one call"
        raise Failure("usage", f"there are {len(found)} calls, for {join(names, 'and')}; {fix}")
    return found[0]
