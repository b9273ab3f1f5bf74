"""Seeing a module's import, and a function's calls, without a change to the code of either."""

import importlib.util
import inspect
import sys
import weakref
from collections.abc import Callable, Coroutine, Sequence
from contextvars import ContextVar
from importlib.machinery import ModuleSpec
from types import CodeType, CoroutineType, FunctionType, ModuleType
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

OnResult = Callable[[object], None]
OnCall = Callable[[tuple[Any, ...], dict[str, Any]], OnResult | None]

_UNSEEN_FILE = "<aifn audit, importlib._bootstrap>"
"""`warnings` and `logging` skip the frames of such a file, so a tool's `stacklevel` holds."""
_KINDS = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_TRAMPOLINE = """
def outer({names}):
    def trampoline(*_aifn_args, **_aifn_kwargs):
        {declaration}
        __tracebackhide__ = True
        _aifn_call = "CALL"
        return _aifn_call(_aifn_args, _aifn_kwargs)
"""

inside_tool = ContextVar("inside_tool", default=False)
"""True within a tool, and within a framework's call of one. No call there is a test's own."""


class ImportHooks:
    """A finder for `sys.meta_path`, which calls back when certain modules have been imported."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[Callable[[ModuleType], None]]] = {}

    def add(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        """Call back with the module: now, if it has been imported already."""
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            self._waiting.setdefault(name, []).append(callback)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        callbacks = self._waiting.pop(name, None)
        if callbacks is None:
            return None
        try:
            spec = importlib.util.find_spec(name)  # Only the other finders answer now.
        finally:
            self._waiting[name] = callbacks
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                for callback in callbacks if module.__name__ == name else ():
                    callback(module)

            loader.exec_module = exec_module
        return spec


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Give the signature by which Python binds a call. FastMCP publishes one in another order."""
    published, inner = inspect.signature(function), inspect.unwrap(function)
    if not isinstance(inner, FunctionType):
        return published
    written = inspect.signature(_copy_of(inner))
    return written if {*written.parameters} == {*published.parameters} else published


def _copy_of(function: FunctionType) -> FunctionType:
    twin = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    for name in "name", "qualname", "module", "doc", "annotations", "defaults", "kwdefaults":
        setattr(twin, f"__{name}__", getattr(function, f"__{name}__"))
    return twin


def _unseen(function: _F) -> _F:
    function.__code__ = function.__code__.replace(co_filename=_UNSEEN_FILE)
    return function


def intercept(function: FunctionType, on_call: OnCall) -> None:
    """Tell `on_call` of each direct call. What it returns is told of the call's result.

    The function object gets new code, so every name for it is watched, however it was imported.
    """
    real = _copy_of(function)

    @_unseen
    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        __tracebackhide__ = True
        real.__defaults__, real.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        on_result = None if inside_tool.get() else on_call(args, kwargs)
        if on_result is None:
            return real(*args, **kwargs)
        token = inside_tool.set(True)
        try:
            result = real(*args, **kwargs)
        finally:
            inside_tool.reset(token)
        if type(result) is not CoroutineType:
            on_result(result)
            return result
        outer: Any = _awaited(result, on_result)
        outer.__name__, outer.__qualname__ = result.__name__, result.__qualname__
        weakref.finalize(outer, result.close)  # Or it would warn, if `outer` never starts.
        return outer

    function.__code__ = _trampoline(function.__code__, call)
    vars(function).setdefault("__wrapped__", real)  # For `inspect.signature` and `getsource`.


@_unseen
async def _awaited(coroutine: Coroutine[Any, Any, object], on_result: OnResult) -> object:
    __tracebackhide__ = True
    was_inside = inside_tool.get()
    inside_tool.set(True)
    try:
        result = await coroutine
    finally:
        inside_tool.set(was_inside)  # A token would be refused if another context closed this.
    on_result(result)
    return result


def _trampoline(original: CodeType, call: Callable[..., object]) -> CodeType:
    """Make code that passes its arguments to `call`, and can take the original's place.

    It needs the same free variables, and cannot reach `call` through globals, which are the tool's.
    It is a plain function's code, so wrong arguments raise at once and not when awaited. Only its
    flags say otherwise, for `inspect.iscoroutinefunction` and the like.
    """
    names = ", ".join(original.co_freevars)
    source = _TRAMPOLINE.format(names=names, declaration=f"nonlocal {names}" if names else "pass")
    code = compile(source, _UNSEEN_FILE, "exec")
    while code.co_name != "trampoline":
        code = next(each for each in code.co_consts if isinstance(each, CodeType))
    return code.replace(
        co_consts=tuple(call if each == "CALL" else each for each in code.co_consts),
        co_flags=code.co_flags | original.co_flags & _KINDS,
        co_name=original.co_name,
        co_qualname=original.co_qualname,
    )
