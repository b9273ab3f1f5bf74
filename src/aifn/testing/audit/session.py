"""The audit of one run of pytest: which tools are watched, and the report."""

import contextlib
import dataclasses
import functools
import inspect
import pickle
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any, Self
from unittest import mock

import pytest

import aifn
from aifn.common.errors import AifnError, summarize
from aifn.common.secrets import Secrets
from aifn.common.wording import counted, join
from aifn.functions import options
from aifn.functions.function import CallableFunction
from aifn.functions.signature.reading import read_signature
from aifn.host.collecting import Tool
from aifn.host.host import Host
from aifn.host.plugins import Plugins, installed_plugins
from aifn.host.settings import secret_names_in
from aifn.testing.audit.intercepting import (
    ImportHooks,
    OnResult,
    inside_tool,
    intercept,
    signature_of,
)
from aifn.testing.audit.judging import Call, Framework, Judge
from aifn.testing.projects import ProjectPaths

_MOST_WARNINGS = 20
_MOST_NAMES = 8


@dataclass
class _Finding:
    message: str
    tests: set[str] = field(default_factory=set)


@dataclass
class _Tally:
    """What one process has seen. A tool is known by its module and its name, as `module:name`."""

    offered: dict[str, list[str]] = field(default_factory=dict)
    used: dict[str, set[str]] = field(default_factory=dict)
    findings: dict[tuple[bool, str, str], _Finding] = field(default_factory=dict)
    """By whether it is an error, the tool and the path."""
    unjudged: dict[str, str] = field(default_factory=dict)
    """Why, by the tool."""
    has_tools: bool = False
    judged_calls: int = 0
    opaque_results: int = 0

    def merge(self, other: Self) -> None:
        for tool, offered in other.offered.items():
            self.offered[tool] = offered or self.offered.get(tool, [])
        self.unjudged |= other.unjudged
        self.has_tools |= other.has_tools
        self.judged_calls += other.judged_calls
        self.opaque_results += other.opaque_results
        for tool, keys in other.used.items():
            self.used.setdefault(tool, set()).update(keys)
        for place, finding in other.findings.items():
            self.findings.setdefault(place, finding).tests |= finding.tests

    @property
    def errors(self) -> int:
        return sum(is_error for is_error, _, _ in self.findings)

    def lines(self, *, is_verbose: bool) -> Iterator[str]:
        yield from self._findings("Results that would not reach a model as declared:", True, None)
        most = None if is_verbose else _MOST_WARNINGS
        yield from self._findings("Calls that no model could make:", False, most)
        for tool, reason in sorted(self.unjudged.items()):
            yield f"Not judged: {self._name(tool)}: {reason}"
        yield from self._unused(sys.maxsize if is_verbose else _MOST_NAMES)
        yield self._verdict()

    def _findings(self, title: str, is_error: bool, most: int | None) -> Iterator[str]:
        """List the findings, with those that several tools share as one."""
        groups: dict[tuple[str, str], list[tuple[str, set[str]]]] = {}
        for (kind, tool, path), finding in sorted(self.findings.items()):
            if kind is is_error:
                groups.setdefault((path, finding.message), []).append(
                    (self._name(tool), finding.tests)
                )
        if groups:
            yield title
        for (path, message), found in [*groups.items()][:most]:
            tools = sorted({tool for tool, _ in found})
            tests = sorted(test for _, tests in found for test in tests)
            yield f"  {join(tools, 'and', _MOST_NAMES if most else len(tools))} {path}: {message}"
            yield f"    {join(tests, 'and', 1 if most or is_error else _MOST_NAMES)}"
        if most and len(groups) > most:
            yield f"  and {len(groups) - most} more, which -v shows"

    def _unused(self, most: int) -> Iterator[str]:
        tools = sorted(self._name(tool) for tool in self.offered if tool not in self.used)
        keys = sorted(
            f"{self._name(tool)}({key})"
            for tool, used in self.used.items()
            for key in self.offered.get(tool, ())
            if key not in used
        )
        if tools:
            yield f"No test calls {join(tools, most=most)}."
        if keys:
            yield f"No test passes {join(keys, most=most)}."

    def _name(self, tool: str) -> str:
        """Give a tool's module too, if another has the same name."""
        name = tool.partition(":")[2]
        return tool if self._namesakes[name] > 1 else name

    @functools.cached_property
    def _namesakes(self) -> Counter[str]:
        return Counter(tool.partition(":")[2] for tool in {*self.offered, *self.used})

    def _verdict(self) -> str:
        if not (self.has_tools or self.unjudged):
            return (
                "Nothing was audited: no tool was seen. The audit knows @aifn.tool and, if "
                "aifn-frameworks is installed, the tools of the MCP SDK and FastMCP."
            )
        if not self.judged_calls and self.unjudged:
            return "Nothing was audited."
        if not self.judged_calls:
            return "Nothing was audited: no passing test called a watched tool directly."
        warned = len(self.findings) - self.errors
        verdict = f"{counted(self.judged_calls, 'direct call')} judged: "
        verdict += f"{counted(self.errors, 'error')}, {counted(warned, 'warning')}"
        if self.opaque_results:
            opaque = counted(self.opaque_results, "result")
            verdict += f"; {opaque} not judged, for holding a mock or an iterator"
        if self.unjudged:
            verdict += f"; {counted(len(self.unjudged), 'tool')} not judged"
        return verdict


@dataclass
class _Tool:
    function: Callable[..., Any]
    identity: str
    describe: Callable[[], Framework]

    @functools.cached_property
    def judge(self) -> Judge:
        return Judge(self.function, self.describe())


class Audit:
    """A pytest plugin, and the `audit` of the hook `aifn_audit`."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._tally = _Tally()
        self._tools: dict[str, _Tool] = {}
        self._watched: dict[FunctionType, dict[object, _Tool]] = {}
        """The tools that each function is, by their names and adapters."""
        self._calls: list[tuple[_Tool, Call]] | None = None
        """The running test's calls that have yet to be judged."""
        self._test_modules = {"conftest"}
        imports = ImportHooks()
        self.after_import = imports.add
        sys.meta_path.insert(0, imports)
        config.add_cleanup(lambda: sys.meta_path.remove(imports))
        self._patches = pytest.MonkeyPatch()
        self.patch = self._patches.setattr
        config.add_cleanup(self._patches.undo)
        self._marked = _MarkedTools(self, config.rootpath)
        plugins = Plugins(installed_plugins(), self._note_broken_plugin)
        plugins.start()
        list(plugins.answers("aifn_audit", audit=self))

    @functools.cached_property
    def _secrets(self) -> Secrets:
        with contextlib.suppress(AifnError):  # Settings that are wrong must not stop the tests.
            return Secrets(secret_names_in(self._config.rootpath))
        return Secrets()

    def _note_broken_plugin(self, message: str) -> None:
        self._tally.unjudged[f"{message}:a plugin's tools"] = message

    def watch(self, function: Any, name: str, describe: Callable[[], Framework]) -> None:
        """Watch a tool's function. `describe` is called when the tool is first judged."""
        if type(function).__module__ == "unittest.mock":
            return
        identity = _identity(function, name)
        plain = function.__func__ if inspect.ismethod(function) else function
        if not isinstance(plain, FunctionType):
            reason = f"the calls of a {type(plain).__name__} cannot be watched"
            self._tally.unjudged[identity] = reason
            return
        if plain not in self._watched:
            tools = self._watched[plain] = {}
            intercept(plain, functools.partial(self._on_call, tools, signature_of(plain)))
        self._tools[identity] = _Tool(plain, identity, describe)
        adapter = describe.func if isinstance(describe, functools.partial) else describe
        self._watched[plain][name, adapter.__qualname__] = self._tools[identity]

    @contextlib.contextmanager
    def serving(self, function: Any, name: str, keys: Iterable[str]) -> Iterator[None]:
        """Mark a framework's own call of a tool, which counts as a use and needs no judging."""
        self._tally.used.setdefault(_identity(function, name), set()).update(keys)
        was_inside = inside_tool.get()
        inside_tool.set(True)
        try:
            yield
        finally:
            inside_tool.set(was_inside)

    def _on_call(
        self,
        tools: dict[object, _Tool],
        signature: inspect.Signature,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> OnResult | None:
        calls = self._calls
        if calls is None:
            return None
        call = Call(signature, args, kwargs)
        calls += [(tool, call) for tool in tools.values()]
        return call.finish

    def pytest_collection_finish(self) -> None:
        self._marked.watch_decorators()

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._test_modules.add(item.path.stem)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self._calls = []
        try:
            return (yield)
        finally:
            self._calls = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Judge after the test's body, since a validator may touch a mock that the test checks."""
        report = yield
        if self._calls and (report.when != "setup" or not report.passed):
            calls, self._calls = self._calls, None
            with warnings.catch_warnings(action="ignore"):
                for tool, call in calls:
                    with self._noting_failure(tool):
                        self._judge(tool, call, item.nodeid if report.passed else None)
            self._calls = []
        return report

    @contextlib.contextmanager
    def _noting_failure(self, tool: _Tool) -> Iterator[None]:
        try:
            yield
        except (Exception, pytest.fail.Exception) as error:
            self._tally.unjudged[tool.identity] = self._secrets.conceal(summarize(error))

    def _judge(self, tool: _Tool, call: Call, passed_test: str | None) -> None:
        tally = self._tally
        used = tally.used.setdefault(tool.identity, set())
        used.update(filter(None, map(tool.judge.key, call.names)))
        if passed_test is None:
            return
        for fault in tool.judge.faults(call):
            place = fault.is_error, tool.identity, fault.path
            self._secrets.learn([call.given, *call.results])
            if place not in tally.findings:
                tally.findings[place] = _Finding(self._secrets.conceal(fault.message))
            tally.findings[place].tests.add(self._masked(passed_test))
        if not call.is_counted:  # A function may be a tool of several frameworks.
            call.is_counted = True
            tally.judged_calls += 1
            tally.opaque_results += call.has_opaque_result

    def _masked(self, test: str) -> str:
        """Only a test's parameters can hold a secret, and `token::name` would pass for one."""
        name, bracket, parameters = test.partition("[")
        return name + bracket + (parameters and self._secrets.conceal(parameters))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        for tool in self._tools.values():
            module = tool.identity.partition(":")[0].rpartition(".")[2]
            self._tally.has_tools = True
            if module in self._test_modules:
                continue
            self._tally.offered[tool.identity] = []
            if tool.identity in self._tally.used:
                with self._noting_failure(tool), warnings.catch_warnings(action="ignore"):
                    self._tally.offered[tool.identity] = [*tool.judge.framework.keys.values()]
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["aifn_audit"] = pickle.dumps(self._tally)
        elif self._tally.errors and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        output = getattr(node, "workeroutput", {}).get("aifn_audit")
        if output:
            self._tally.merge(pickle.loads(output))
        else:
            self._tally.unjudged[f":the tests of {node.gateway.id}"] = "that worker was lost"

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("aifn audit", red=bool(self._tally.errors))
        for line in self._tally.lines(is_verbose=self._config.option.verbose > 0):
            terminalreporter.write_line(line)


def _identity(function: object, name: str) -> str:
    return f"{getattr(function, '__module__', '')}:{name}"


class _MarkedTools:
    """The adapter for `@aifn.tool`. Those of other frameworks are in plugins."""

    def __init__(self, audit: Audit, root: Path) -> None:
        self._audit, self._root = audit, root
        self._marked: list[Any] = []
        tool, convert, run = options.tool, CallableFunction.convert, CallableFunction._run

        @functools.wraps(tool)
        def watched_tool(function: Any = None, /, **given: Any) -> Any:
            mark = tool(**given)
            if function is None:
                return lambda function: self._watch(mark(function))
            return self._watch(mark(function))

        def counted_convert(function: Any, arguments: Mapping[str, Any], plain: Any = None) -> Any:
            with audit.serving(function.underlying, _name(function.underlying), arguments):
                return convert(function, arguments, plain)

        async def unwatched_run(function: Any, *args: Any) -> Any:
            with audit.serving(function.underlying, _name(function.underlying), ()):
                return await run(function, *args)

        audit.patch(aifn, "tool", watched_tool)
        audit.patch(CallableFunction, "convert", counted_convert)
        audit.patch(CallableFunction, "_run", unwatched_run)

    def _watch(self, marked: Any) -> Any:
        function = marked.__func__ if isinstance(marked, staticmethod | classmethod) else marked
        self._marked.append(function)
        self._audit.watch(function, _name(function), lambda: self._describe(function))
        return marked

    def watch_decorators(self) -> None:
        """Watch the decorators above `@aifn.tool` too, since a model's call goes through them."""
        for function in [*self._marked]:
            outer = _named_like(function)[1]
            is_other = inspect.isfunction(outer) and outer is not function
            if is_other and inspect.unwrap(outer) is inspect.unwrap(function):
                self._watch(outer)

    def _describe(self, function: Any) -> "_MarkedTool":
        owner, named = _named_like(function)
        subject = named if inspect.ismethod(named) else function
        if not read_signature(subject).needs_instance:
            owner = None
        elif not isinstance(owner, type):
            return _MarkedTool(aifn.create(subject, create_instance=lambda _: None))
        name, module = _name(function), function.__module__
        tool = Tool(name, subject, f"{module}.{name}", owner, sys.modules.get(module))
        with mock.patch.object(sys, "path", [*sys.path]):  # A host adds the project's folders.
            return _MarkedTool(self._host.own_scope.build_one(tool).unwrap())

    @functools.cached_property
    def _host(self) -> Host:
        """The project's settings and services decide which parameters a model sees."""
        settings = ProjectPaths.of(self._root / "pyproject.toml", self._root).settings({})
        return Host(dataclasses.replace(settings, env={}))


class _MarkedTool:
    def __init__(self, built: aifn.AIFunction) -> None:
        function = built.find(CallableFunction)
        if function is None:
            raise aifn.AifnError("a plugin has replaced it")
        shown = (each.parameter.name for each in function.plan.bindings if each.visible)
        keys = {name: function.argument_key(name) for name in shown}
        properties = function.json_schema.get("properties", {})
        self.keys: Mapping[str, str] = {
            name: key for name, key in keys.items() if key in properties
        }
        self.result_schema = function.return_json_schema
        self._function = function

    def receive(self, sent: dict[str, Any]) -> Mapping[str, Any]:
        return self._function.convert(sent)

    def deliver(self, result: Any) -> Any:
        function = self._function
        marshal = function.options.marshal_result
        if marshal is None:
            written, data = function.result_type.write(result)
            return NotImplemented if data is None else written
        answer = marshal(result, function.declared_result, aifn.CancellationToken())
        if inspect.iscoroutine(answer):
            answer.close()
            raise NotImplementedError("its result marshaller is async")
        return NotImplemented


def _name(function: Callable[..., Any]) -> str:
    written = getattr(function, "__qualname__", type(function).__name__)
    return written.rpartition("<locals>.")[2]


def _named_like(function: Any) -> tuple[Any, Any]:
    """Return the module or class that holds a function, and what has the function's name there."""
    owner: Any = None
    named: Any = sys.modules.get(function.__module__)
    for name in getattr(function, "__qualname__", "").split("."):
        owner, named = named, getattr(named, name, None)
    return owner, named
