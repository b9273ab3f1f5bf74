"""`aifn invoke --call`: a tool call that was pasted from a provider's log, and the reply to it."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from aifn.common.errors import ArgumentError, TargetError, text_for_model
from aifn.common.wording import join, suggest_or_list
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.items import naming_file, read_bytes
from aifn.dialects import Dialect, ToolCall, Wire
from aifn.dialects.dialect import calls_in
from aifn.host.collecting import Tool, pick
from aifn.host.host import Host
from aifn.schema import text as json_text
from aifn.schema.text import Limits
from aifn.schema.validate import JsonValidator


class PastedCall:
    """The one call in a file that is for a tool of some target."""

    def __init__(
        self, console: CommandConsole, source: str, target: str, dialect: Dialect | None
    ) -> None:
        self._console, self._dialect = console, dialect
        self._arguments: dict[str, Any] = {}
        with console.in_start_folder():
            calls = _read_calls(source, console.host, dialect)
            tools = console.host.tools_of([target])
        self._wire, self._call, tool = _only_call(calls, tools, target)
        scope = console.host.own_scope
        built = scope.build_one(tool)
        scope.check_overrides(itertools.chain([built], map(scope.build_one, tools)))
        self.function = built.unwrap()

    def read_arguments(self) -> dict[str, Any]:
        """Return the arguments as the model wrote them."""
        self._arguments = self._call.read_arguments(self.function.limits)
        return self._arguments

    def show_reply(self, result: Any) -> None:
        """Write the message that takes a result back to the model."""
        self._console.show(self._wire.reply(self._call, result, self.function))
        self._console.warn_of_mismatches(result, self.function)

    @contextlib.contextmanager
    def explaining_failure(self, *, as_reply: bool) -> Iterator[None]:
        """If the call fails, write the model's reply, and name a dialect that would fit."""
        console = self._console
        try:
            yield
        except BaseException as error:
            failure = console.failure_of(error)
            if as_reply and not console.as_json and failure.kind in ("arguments", "tool", "result"):
                text = console.conceal(text_for_model(error))
                console.show(self._wire.error_reply(self._call, text))
            name = failure.kind == "arguments" and self._dialect is None and self._likely_dialect()
            if name:
                hint = f"if the model was given the {name} schema, pass --dialect {name}"
                raise replace(failure, message=f"{failure.message}; {hint}") from None
            raise

    def _likely_dialect(self) -> str | None:
        """Name a dialect of this provider's in whose special form the arguments are."""
        dialects = self._console.host.dialects.all()
        for dialect in (each for each in dialects if type(each.wire) is type(self._wire)):
            schema, _ = dialect.assess(self.function)
            with contextlib.suppress(ArgumentError):
                is_special = dialect.restore(self._arguments, self.function) != self._arguments
                if is_special and schema and JsonValidator(schema).is_valid(self._arguments):
                    return dialect.name
        return None


def _read_calls(source: str, host: Host, dialect: Dialect | None) -> list[tuple[Wire, ToolCall]]:
    wires = [each.wire for each in (dialect, *host.dialects.all()) if each]
    data = read_bytes(source, Limits(**host.settings.limits))
    with naming_file(source):
        pasted = json_text.parse(json_text.decode(data), refuse_duplicates=True)
        calls = list(calls_in(pasted, wires))
        if not calls:
            raise ArgumentError(
                "there is no tool call in it, in the format of any dialect; "
                "give just the arguments with --args"
            )
    return calls


def _only_call(
    calls: list[tuple[Wire, ToolCall]], tools: list[Tool], target: str
) -> tuple[Wire, ToolCall, Tool]:
    found = [(wire, call, tool) for wire, call in calls if (tool := pick(tools, call.name, target))]
    if not found:
        name = calls[0][1].name
        hint = suggest_or_list(name, [tool.name for tool in tools])
        raise TargetError(f"the call is for {name!r}, and {target} has no such tool{hint}")
    if len(found) > 1:
        names = list(dict.fromkeys(call.name for _, call, _ in found))
        fix = "name one tool, or keep one call" if names[1:] else "keep one call"
        raise Failure("usage", f"there are {len(found)} calls, for {join(names, 'and')}; {fix}")
    return found[0]
