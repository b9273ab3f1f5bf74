"""What the MCP SDK and FastMCP would make of a call, found out without calling the tool."""

import functools
import importlib
import inspect
import typing
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any

import pydantic_core
from pydantic.fields import FieldInfo


def start(audit: Any) -> None:
    """Have the audit watch each tool that is made from now on."""
    for module, class_name, describe in (
        ("mcp.server.fastmcp.tools.base", "Tool", _SdkTool),  # mcp 1.x
        ("mcp.server.mcpserver.tools.base", "Tool", _SdkTool),
        ("fastmcp.tools.tool", "FunctionTool", _FastMcpTool),  # FastMCP 2
        ("fastmcp.tools.function_tool", "FunctionTool", _FastMcpTool),
    ):
        audit.after_import(module, functools.partial(_patch, audit, class_name, describe))


def _patch(audit: Any, class_name: str, describe: Callable[..., Any], module: ModuleType) -> None:
    cls = vars(module).get(class_name)
    if cls is None or cls.__module__ != module.__name__:
        return
    make, run = cls.from_function.__func__, cls.run

    @functools.wraps(make)
    def from_function(*args: Any, **kwargs: Any) -> Any:
        tool = make(*args, **kwargs)
        audit.watch(tool.fn, tool.name, functools.partial(describe, tool, run))
        return tool

    @functools.wraps(run)
    async def run_unwatched(self: Any, arguments: Any, *args: Any, **kwargs: Any) -> Any:
        with audit.serving(self.fn, self.name, arguments or ()):
            return await run(self, arguments, *args, **kwargs)

    audit.patch(cls, "from_function", classmethod(from_function))
    audit.patch(cls, "run", run_unwatched)


def note_parsed_text(server: Any, functions: Iterable[Any]) -> None:
    """Tell `aifn check` which arguments a server of the SDK would parse, were they JSON text."""
    tools = getattr(getattr(server, "_tool_manager", None), "_tools", {})
    for function in functions:
        tool: Any = tools.get(function.name)
        if not hasattr(tool, "fn_metadata"):
            continue
        properties = tool.parameters.get("properties", {})
        texts = {key: "{}" for key, schema in properties.items() if "string" in str(schema)}
        keys = [key for key, value in tool.fn_metadata.pre_parse_json(texts).items() if value == {}]
        if keys:
            function.additional_properties = {**function.additional_properties, "parsed_text": keys}


class _SdkTool:
    """Both versions of the SDK keep validation and conversion in the tool's `fn_metadata`."""

    def __init__(self, tool: Any, _run: object) -> None:
        self._metadata = tool.fn_metadata
        self.result_schema = self._metadata.output_schema
        parameters = inspect.signature(tool.fn).parameters
        # The SDK puts a prefix on a name that `BaseModel` has too, such as `schema`.
        self.keys = {
            name if name in parameters else name.removeprefix("field_"): _key(name, field)
            for name, field in self._metadata.arg_model.model_fields.items()
        }

    def receive(self, sent: dict[str, Any]) -> Any:
        parsed = self._metadata.pre_parse_json(sent)
        return self._metadata.arg_model.model_validate(parsed).model_dump_one_level()

    def deliver(self, result: Any) -> Any:
        converted = self._metadata.convert_result(result)
        pydantic_core.to_json(converted, inf_nan_mode="null")
        return converted[1] if isinstance(converted, tuple) else _structured(converted)


class _FastMcpTool:
    """FastMCP validates as it calls, so it is given copies of the tool with stand-in functions."""

    def __init__(self, tool: Any, run: Callable[..., Any]) -> None:
        self._run = run
        self._result: Any = None
        self._received: Mapping[str, Any] = {}
        self.result_schema = tool.output_schema
        dependencies = importlib.import_module("fastmcp.server.dependencies")
        visible = dependencies.without_injected_parameters(tool.fn)
        signature = inspect.signature(visible)
        hints = typing.get_type_hints(visible, include_extras=True)
        hints.pop("return", None)
        self.keys = {
            name: _key(name, FieldInfo.from_annotated_attribute(hints.get(name, Any), each.default))
            for name, each in signature.parameters.items()
        }

        async def take(**received: Any) -> None:
            self._received = received

        async def give() -> Any:
            return self._result

        vars(take)["__signature__"], take.__annotations__ = signature, hints
        self._taker = tool.model_copy(update={"fn": take, "timeout": None, "output_schema": None})
        self._giver = tool.model_copy(update={"fn": give, "timeout": None})

    def receive(self, sent: dict[str, Any]) -> Mapping[str, Any]:
        self._complete(self._taker, sent)
        return self._received

    def deliver(self, result: Any) -> Any:
        self._result = result
        converted = self._complete(self._giver, {})
        structured = _structured(converted)
        if self.result_schema and structured is NotImplemented and not _is_exempt(converted):
            raise ValueError("the tool has an output schema, but this has no structured content")
        return structured

    def _complete(self, tool: Any, arguments: dict[str, Any]) -> Any:
        """The stand-ins wait for nothing, so they need no event loop."""
        try:
            self._run(tool, arguments).send(None)
        except StopIteration as stop:
            return stop.value
        raise NotImplementedError("this version of FastMCP cannot judge a call without a loop")


def _key(name: str, field: FieldInfo) -> str:
    return field.validation_alias if isinstance(field.validation_alias, str) else name


def _is_exempt(result: Any) -> bool:
    """An error, or a request for input, need not fit the output schema."""
    is_error = getattr(result, "is_error", False) or getattr(result, "isError", False)
    return is_error or type(result).__name__.startswith("InputRequired")


def _structured(result: Any) -> Any:
    content = getattr(result, "structured_content", getattr(result, "structuredContent", None))
    if content is None or _is_exempt(result):
        return NotImplemented
    return pydantic_core.to_jsonable_python(content)
