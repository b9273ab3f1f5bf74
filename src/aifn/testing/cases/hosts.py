"""The hosts on which cases run: one for each set of settings, made new for each case."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from aifn.console.console import Console
from aifn.functions.errors import AifnError
from aifn.host.collecting import Tool
from aifn.host.host import Host, unwrap
from aifn.host.hosted import HostedFunction
from aifn.host.user_code import forget_users_modules
from aifn.testing.cases.model import LISTS, TABLES, Case, messages_of, text_of, texts_of
from aifn.testing.cases.nodes import MistakeError, Node
from aifn.testing.cases.values import ANYTHING, Values
from aifn.testing.imports import ProjectImports
from aifn.testing.places import Place

_MOST_HOSTS = 64


class Bench:
    """A host, with the tools that cases have named on it."""

    def __init__(self, host: Host, place: Place) -> None:
        self.host = host
        self.place = place
        self.checked: set[frozenset[str]] = set()
        self._tools: dict[str, Tool] = {}
        self._functions: dict[str, HostedFunction] = {}

    def in_root(self) -> contextlib.AbstractContextManager[None]:
        """Go to the project's root, from which targets and settings name their files."""
        return contextlib.chdir(self.place.root)

    def forget_tools(self) -> None:
        """Find and build each tool again when it is next needed."""
        self._tools.clear()
        self._functions.clear()
        self.host.forget_provided()

    def tool(self, target: str) -> Tool:
        """Find the one tool that a case names."""
        if target not in self._tools:
            self._tools[target] = self.host.one_tool(self.place.found(target))
        return self._tools[target]

    def function(self, target: str) -> HostedFunction:
        """Build it."""
        if target not in self._functions:
            self._functions[target] = unwrap(self.host.build_one(self.tool(target)))
        return self._functions[target]


class Benches:
    """Keeps the benches that were used last, since building a function costs more than a call."""

    def __init__(self, console: Console, cases: list[Case]) -> None:
        self._console = console
        self._cases = cases
        self._worker = console.stage.worker
        self._imports = ProjectImports()
        self._places: dict[Path, Place] = {}
        self._benches: dict[object, Bench] = {}
        self.rebuilds = False
        """Whether each case finds and builds its tools anew."""

    @contextlib.contextmanager
    def for_case(self, case: Case, values: Values) -> Iterator[Bench]:
        """Give a bench with new state, in the root of the case's project, and close it after."""
        if self._worker is not self._console.stage.worker:  # A call was abandoned, with its thread.
            self._worker, self._benches = self._console.stage.worker, {}
            forget_users_modules()
            self._imports.forget()
        place = self.enter_project_of(case.file)
        here = Path.cwd()
        with contextlib.chdir(place.root):
            own = _settings_of(case, values, place)
            bench = self._bench(place, _with_flags(own, self._console.flags, place))
            self._check(bench, case, own)
        # A fixture that has moved to a scratch folder means the tool to write there.
        with contextlib.chdir(place.root if here == self._console.folder else here):
            try:
                yield bench
            finally:
                self._close(bench.host)

    def enter_project_of(self, file: Path) -> Place:
        """Make a case file's project the one whose modules are imported."""
        place = self._place_of(file)
        self._imports.switch_to(place.root)
        return place

    def _close(self, host: Host) -> None:
        if host.is_open and self._worker is self._console.stage.worker is host.worker:
            self._console.run(host.__aexit__(*sys.exc_info()))

    def _place_of(self, file: Path) -> Place:
        if file not in self._places:
            self._places[file] = Place.of(file, self._console.folder)
        return self._places[file]

    def _bench(self, place: Place, settings: dict[str, Any]) -> Bench:
        context = settings.get("context", {})
        key = place, repr(settings | {"context": sorted(context)})
        bench = self._benches.pop(key, None)
        bench = bench or Bench(self._console.new_host(place.settings(settings)), place)
        self._benches[key] = bench
        if len(self._benches) > _MOST_HOSTS:
            del self._benches[next(iter(self._benches))]
        bench.host.start_afresh(context)
        if self.rebuilds:
            bench.forget_tools()
        return bench

    def _check(self, bench: Bench, case: Case, own: dict[str, Any]) -> None:
        """A case's own fakes must match its own tools, and the others any tool of the command."""
        targets = frozenset(step.tool for step in case.steps)
        keys = [*own.get("bind", ()), *own.get("provide", ())]
        if (mark := targets | {f"={key}" for key in keys}) in bench.checked:
            return
        tools = [bench.tool(step.tool) for step in case.steps]
        bench.host.check_overrides(tools, only=keys)
        if not bench.checked:
            bench.host.check_overrides(itertools.chain(tools, self._all_tools(bench)))
        bench.checked.add(mark)

    def _all_tools(self, bench: Bench) -> Iterator[Tool]:
        cases = (c for c in self._cases if self._place_of(c.file).root == bench.place.root)
        for target in dict.fromkeys(step.tool for case in cases for step in case.steps):
            with contextlib.suppress(AifnError):  # Its own case will say so.
                yield bench.tool(target)


def _settings_of(case: Case, values: Values, place: Place) -> dict[str, Any]:
    readers: dict[str, Callable[[Node], object]] = {
        "bind": values.bound,
        "provide": lambda node: place.found(text_of(node, "provide")),
        "context": values.setting,
        "option": lambda node: values.of(node, ANYTHING),
        "config": lambda node: {k: values.setting(v) for k, v in _table(node).items()},
        "limit": lambda node: text_of(node, "limit"),
    }
    settings: dict[str, Any] = {}
    for key, node in case.settings.items():
        if key in TABLES:
            settings[key] = {name: readers[key](v) for name, v in (node.members or {}).items()}
        elif key == "message":
            settings[key] = messages_of(node)
        elif key in LISTS:
            settings[key] = [place.found(text) for text in texts_of(node, key)]
        else:
            settings[key] = text_of(node, key)
    return {**settings.pop("config", {}), **settings}


def _table(node: Node) -> dict[str, Node]:
    if node.members is None:
        raise MistakeError(node.line, "config has a mapping for each plugin")
    return node.members


def _with_flags(own: dict[str, Any], flags: Mapping[str, Any], place: Place) -> dict[str, Any]:
    """Lay the command's flags over a case's settings."""
    flagged = {*flags.get("bind", ()), *flags.get("provide", ())}
    merged = own | {
        key: {name: value for name, value in own[key].items() if name not in flagged}
        for key in ("bind", "provide")
        if key in own
    }
    for written, value in place.portable_flags(flags).items():
        key = written if isinstance(value, dict) else written.replace("_", "-")
        if isinstance(value, dict):
            merged[key] = merged.get(key, {}) | value
        else:
            merged[key] = [*value, *merged.get(key, ())] if key in LISTS else value
    return merged
