"""Which tools, and which of their parameters, no case tries."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from aifn.common.errors import AifnError, DefinitionError, LoadError, Problem
from aifn.common.wording import counted, join
from aifn.console.failures import Failure
from aifn.host.collecting import Tool
from aifn.host.scope import Scope
from aifn.testing.cases.model import Case
from aifn.testing.cases.scopes import CaseScope
from aifn.testing.projects import discover
from aifn.testing.verdicts import ToolUse, Verdict

_MOST_NAMED = 5


class Survey:
    """Lists the tools that count: the configured ones, and those beside one that has a case."""

    def __init__(self, whole_files: set[Path]) -> None:
        """`whole_files` are those of which every case is to be run."""
        self._whole_files = whole_files
        self._listed: dict[Path, set[str]] = {}
        """By project, the modules, classes and servers whose tools have been listed."""

    def uses(self, case: Case, opened: CaseScope) -> Iterator[ToolUse]:
        """Yield what a case calls, and the tools that count and have not been listed yet."""
        root, host = opened.project.root, opened.scope.host
        if root not in self._listed:
            self._listed[root] = {""}
            yield from self._configured(opened.scope, root)
        listed = self._listed[root]
        for step in (step for step in case.all_steps if step.tool in opened.built):
            built = opened.built[step.tool]
            target = built.tool.target
            holder = target[: max(target.rfind("."), target.rfind(":"))]
            if holder not in listed:
                listed.add(holder)
                with contextlib.suppress(AifnError):
                    tools = host.tools_of([holder], scope=opened.scope)
                    yield from (ToolUse(_identity(each), each.target) for each in tools)
            parameters = [*built.unwrap().json_schema.get("properties", ())]
            args = case.variables.get(str(step.args.text), step.args) if step.args else None
            given = [*((args and args.members) or ())]
            yield ToolUse(_identity(built.tool), target, parameters, given)

    def _configured(self, scope: Scope, root: Path) -> Iterator[ToolUse]:
        """Only a run of all of a project's cases starts every server and builds every tool."""
        host, conceal = scope.host, scope.host.secrets.conceal
        targets = [*host.settings.tools]
        if not targets and not (host.settings.plugin_tables or host.settings.mcp_configs):
            return
        is_whole = self._whole_files.issuperset(discover([root]).files)
        for target in [*targets, *(host.configured_namespaces() if is_whole else ())]:
            try:
                tools = host.tools_of([target], scope=scope)
            except AifnError as error:
                yield ToolUse(target, target.removeprefix("@"), fault=conceal(str(error)))
                continue
            for tool in tools:
                built = scope.build_one(tool).outcome if is_whole else None
                is_broken = isinstance(built, DefinitionError | LoadError)
                fault = conceal(str(built)) if is_broken else ""
                yield ToolUse(_identity(tool), tool.target, fault=fault)


def _identity(tool: Tool) -> str:
    """Know a tool under any of its targets, and after its module has been imported again."""
    subject = getattr(tool.subject, "underlying", None) or tool.subject
    owner = getattr(tool.owner, "__qualname__", "")
    if getattr(subject, "is_remote", False):
        return tool.target.removeprefix("@")
    return f"{getattr(subject, '__module__', '')} {owner} {tool.name}"


class Coverage:
    """What the cases of a run have left untried."""

    def __init__(self, verdicts: Iterable[Verdict]) -> None:
        uses = [use for verdict in verdicts for use in verdict.tools]
        untried: dict[str, list[str]] = {}
        targets: dict[str, str] = {}
        for use in uses:
            targets.setdefault(use.identity, use.target)
            if use.parameters is not None:
                names = untried.get(use.identity, use.parameters)
                untried[use.identity] = [name for name in names if name not in (use.given or ())]
        # A case that calls a tool may give it the fake or `env` without which it cannot load.
        called = {*untried, *(f"@{targets[key].partition('.')[0]}" for key in untried)}
        faults = {use.identity: use for use in uses if use.fault and use.identity not in called}
        self.tools = [t for key, t in targets.items() if key not in called and key not in faults]
        self.parameters = {targets[key]: names for key, names in untried.items() if names}
        self._faults = [Problem(use.target, use.fault) for use in faults.values()]

    @property
    def failures(self) -> list[Failure]:
        """The failure of a run whose project has a tool or a server that is broken, if it has."""
        message = "some configured tools could not be loaded or described, so nothing tests them"
        return [Failure("check", message, self._faults)] if self._faults else []

    def lines(self) -> Iterator[str]:
        """Say what is untried, in a few lines however many tools there are."""
        if self.tools:
            yield f"No case calls {join(self.tools, most=_MOST_NAMED)}."
        parameters = [*self.parameters.items()]
        for tool, names in parameters[:_MOST_NAMED]:
            yield f"No case passes {join(names, most=_MOST_NAMED)} to {tool}."
        if parameters[_MOST_NAMED:]:
            others = counted(len(parameters) - _MOST_NAMED, "more tool")
            yield f"No case passes some parameters to {others}."
        lists = [self.tools, [*self.parameters], *self.parameters.values()]
        if any(len(each) > _MOST_NAMED for each in lists):
            yield "`aifn test --json` lists them all."
