"""Which tools, and which of their parameters, no case tries."""

import contextlib
from collections.abc import Iterator

from aifn.functions.errors import AifnError
from aifn.host.collecting import Tool
from aifn.testing.cases.hosts import Bench
from aifn.testing.cases.model import Case


class Coverage:
    """Counts among the configured tools, and those that stand beside a tool that has a case."""

    def __init__(self) -> None:
        self._tools: dict[object, str] = {}
        self._untried: dict[object, list[str]] = {}
        self._given: dict[object, set[str]] = {}
        self._holders: set[tuple[object, str]] = set()

    def note(self, case: Case, bench: Bench) -> None:
        """Take note of a case that is about to run on this bench."""
        for step in case.steps:
            tool = bench.tool(step.tool)
            shown = bench.function(step.tool).json_schema.get("properties", ())
            self._untried.setdefault(key := _identity(tool), list(shown))
            self._given.setdefault(key, set()).update((step.args and step.args.members) or ())
            for each in self._beside(tool, bench):
                self._tools.setdefault(_identity(each), each.target)

    def _beside(self, tool: Tool, bench: Bench) -> Iterator[Tool]:
        cut = max(tool.target.rfind("."), tool.target.rfind(":"))
        for holder in (tool.target[:cut], *bench.host.settings.tools):
            if (bench.place.root, holder) not in self._holders:
                self._holders.add((bench.place.root, holder))
                with contextlib.suppress(AifnError):
                    yield from bench.host.tools_of([holder])
        yield tool

    def untried_tools(self) -> list[str]:
        """List the tools that no case calls."""
        return [target for key, target in self._tools.items() if key not in self._given]

    def untried_parameters(self) -> dict[str, list[str]]:
        """List, for each of the others, the parameters that no case gives."""
        lists = {
            k: [n for n in names if n not in self._given[k]] for k, names in self._untried.items()
        }
        return {self._tools[key]: names for key, names in lists.items() if names}


def _identity(tool: Tool) -> object:
    """Know a tool under any of its targets, and after its module has been imported again."""
    subject = getattr(tool.subject, "underlying", None) or tool.subject
    return getattr(subject, "__module__", ""), getattr(tool.owner, "__qualname__", ""), tool.name
