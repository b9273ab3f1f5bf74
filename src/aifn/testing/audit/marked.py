"""The audit's adapter for `@aifn.tool`. Those of other frameworks are in plugins."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

import aifn
from aifn.functions import options
from aifn.functions.function import CallableFunction
from aifn.functions.signature.reading import read_signature
from aifn.host.collecting import Tool
from aifn.host.host import Host
from aifn.testing.projects import ProjectPaths

if TYPE_CHECKING:
    from aifn.testing.audit.session import Audit


class MarkedTools:
    """Has an audit watch each function that `@aifn.tool` marks from now on."""

    def __init__(self, audit: "Audit", root: Path) -> None:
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
