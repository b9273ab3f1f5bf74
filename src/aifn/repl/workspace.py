"""A host and the tools that are loaded in it: all that a reload replaces."""

from collections import defaultdict
from collections.abc import Iterable

from aifn.console.console import CommandConsole
from aifn.functions.errors import AifnError
from aifn.functions.wording import did_you_mean, join
from aifn.host.collecting import Tool
from aifn.host.errors import TargetError
from aifn.host.hosted import HostedFunction
from aifn.host.scope import Built
from aifn.host.settings import Settings

ALL = ""
"""The target of a session that was given none: the configured and the installed tools."""


class Workspace:
    """Loads targets, recording those that fail, and builds a tool when it is first needed."""

    def __init__(self, console: CommandConsole, settings: Settings, targets: Iterable[str]) -> None:
        self.worker = console.worker
        self.host = console.new_host(settings)
        self.scope = self.host.own_scope
        self.tools: dict[str, Tool] = {}
        self.failures: dict[str, AifnError] = {}
        self._by_name: dict[str, list[Tool]] = defaultdict(list)
        self._built: dict[str, Built] = {}
        self._is_checked = False
        for target in targets:
            for each in (*settings.tools, ALL) if target == ALL else (target,):
                try:
                    self.load(each)
                except AifnError as error:
                    self.failures[each] = error

    @property
    def settings(self) -> Settings:
        """The settings in force."""
        return self.scope.settings

    def load(self, target: str) -> list[Tool]:
        """Add the tools of a target."""
        tools = self.host.installed_tools() if target == ALL else self.host.tools_of([target])
        for tool in tools:
            if tool.target not in self.tools:
                self.tools[tool.target] = tool
                self._by_name[tool.name].append(tool)
        self.failures.pop(target, None)
        return tools

    def names(self) -> list[str]:
        """List the shortest name by which each tool can be called."""
        return [t.name if self.known_as(t.name) else t.target for t in self.tools.values()]

    def known_as(self, name: str) -> Tool | None:
        """Give the loaded tool that has this target, or that alone has this name."""
        tools = self._by_name.get(name, [])
        is_one = tools and all(_is_same(tool, tools[0]) for tool in tools[1:])
        return self.tools.get(name) or (tools[0] if is_one else None)

    def find(self, name: str) -> Tool:
        """Give a loaded tool, or else raise the likeliest reason why there is none."""
        if not self.known_as(name):
            for target in list(self.failures):
                self.load(target)
        if tool := self.known_as(name):
            return tool
        if "/" in name:  # Such as `notes.resources/read`, which is not among the listed tools.
            return self.load(name)[0]
        if rivals := self._by_name.get(name):
            raise TargetError(f"{name} could mean {join([tool.target for tool in rivals])}")
        hint = did_you_mean(name, self.names()) or "; :list shows the tools, and :help the commands"
        raise TargetError(f"there is no tool {name!r}{hint}")

    def if_built(self, tool: Tool) -> Built | None:
        """Give what came of building a tool, if that has been done."""
        return self._built.get(tool.target)

    def built(self, tool: Tool) -> Built:
        """Give what comes of building a tool."""
        if tool.target not in self._built:
            self._built[tool.target] = self.scope.build_one(tool)
        return self._built[tool.target]

    def function(self, tool: Tool) -> HostedFunction:
        """Give a function that may be called."""
        self.check()
        return self.built(tool).unwrap()

    def check(self) -> None:
        """Raise if a setting such as `--bind` matches no parameter, which an edit can cause."""
        if not self._is_checked:
            self.scope.check_overrides(map(self.built, self.tools.values()))
            self._is_checked = True

    def apply(self, settings: Settings) -> bool:
        """Apply new settings. Return `False` if the instances and services must be made again."""
        scope = self.scope.with_settings(settings)
        if scope is None:
            return False
        self.scope, self._built = scope, {}
        return True

    def close(self) -> None:
        """Close the instances and services, and restore the environment."""
        self.worker.run(self.scope.aclose())


def _is_same(one: Tool, other: Tool) -> bool:
    return one.subject == other.subject and one.owner is other.owner
