"""Typed Python callables as tools for language models, and a workbench to test them.

PYTEST_DONT_REWRITE: `aifn test` has imported this package before it starts pytest.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aifn.common.errors import (
        AifnError,
        ArgumentError,
        BindingError,
        DefinitionError,
        Problem,
        ResultError,
        ToolError,
        text_for_model,
    )
    from aifn.common.limits import Limits
    from aifn.console.console import Console
    from aifn.functions.arguments.repair import repair_arguments
    from aifn.functions.base import AIFunction, ApprovalRequiredAIFunction, DelegatingAIFunction
    from aifn.functions.binding.services import Services
    from aifn.functions.binding.sources import (
        FromContext,
        FromServices,
        Parameter,
        ParameterBinding,
    )
    from aifn.functions.call_arguments import AIFunctionArguments, ServiceProvider
    from aifn.functions.cancellation import CancellationToken
    from aifn.functions.client import (
        ToolClient,
        ask_client,
        called_by,
        elicit,
        log,
        report_progress,
        sample,
        watching_progress,
    )
    from aifn.functions.content import AIContent, DataContent, TextContent, UriContent
    from aifn.functions.declaration import AIFunctionDeclaration, SchemaOptions, SerializerOptions
    from aifn.functions.function import AIFunctionFactory, create
    from aifn.functions.options import AIFunctionFactoryOptions, tool
    from aifn.functions.results.result_type import to_json_value
    from aifn.host.hookspecs import hookimpl
    from aifn.host.host import Host
    from aifn.schema.shape import Shape
    from aifn.testing.cases.saving import CaseRecorder
    from aifn.testing.cases.scopes import CaseContext
    from aifn.testing.evals.evaluation import Evaluation
    from aifn.testing.evals.recording import EvalRecorder

# Each name is imported at its first use, so that a plugin which needs only `hookimpl`, or a module
# that only marks its tools, does not load pydantic.
_HOMES = {
    "AIContent": "functions.content",
    "AIFunction": "functions.base",
    "AIFunctionArguments": "functions.call_arguments",
    "AIFunctionDeclaration": "functions.declaration",
    "AIFunctionFactory": "functions.function",
    "AIFunctionFactoryOptions": "functions.options",
    "AifnError": "common.errors",
    "ApprovalRequiredAIFunction": "functions.base",
    "ArgumentError": "common.errors",
    "BindingError": "common.errors",
    "CancellationToken": "functions.cancellation",
    "ToolClient": "functions.client",
    "ask_client": "functions.client",
    "called_by": "functions.client",
    "elicit": "functions.client",
    "log": "functions.client",
    "sample": "functions.client",
    "CaseContext": "testing.cases.scopes",
    "CaseRecorder": "testing.cases.saving",
    "Console": "console.console",
    "DataContent": "functions.content",
    "DefinitionError": "common.errors",
    "DelegatingAIFunction": "functions.base",
    "EvalRecorder": "testing.evals.recording",
    "Evaluation": "testing.evals.evaluation",
    "FromContext": "functions.binding.sources",
    "FromServices": "functions.binding.sources",
    "Host": "host.host",
    "Limits": "common.limits",
    "Parameter": "functions.binding.sources",
    "ParameterBinding": "functions.binding.sources",
    "Problem": "common.errors",
    "ResultError": "common.errors",
    "SchemaOptions": "functions.declaration",
    "SerializerOptions": "functions.declaration",
    "ServiceProvider": "functions.call_arguments",
    "Services": "functions.binding.services",
    "Shape": "schema.shape",
    "TextContent": "functions.content",
    "ToolError": "common.errors",
    "UriContent": "functions.content",
    "create": "functions.function",
    "hookimpl": "host.hookspecs",
    "repair_arguments": "functions.arguments.repair",
    "report_progress": "functions.client",
    "text_for_model": "common.errors",
    "to_json_value": "functions.results.result_type",
    "tool": "functions.options",
    "watching_progress": "functions.client",
}

__all__ = [
    "AIContent",
    "AIFunction",
    "AIFunctionArguments",
    "AIFunctionDeclaration",
    "AIFunctionFactory",
    "AIFunctionFactoryOptions",
    "AifnError",
    "ApprovalRequiredAIFunction",
    "ArgumentError",
    "BindingError",
    "CancellationToken",
    "CaseContext",
    "CaseRecorder",
    "Console",
    "DataContent",
    "DefinitionError",
    "DelegatingAIFunction",
    "EvalRecorder",
    "Evaluation",
    "FromContext",
    "FromServices",
    "Host",
    "Limits",
    "Parameter",
    "ParameterBinding",
    "Problem",
    "ResultError",
    "SchemaOptions",
    "SerializerOptions",
    "ServiceProvider",
    "Services",
    "Shape",
    "TextContent",
    "ToolClient",
    "ToolError",
    "UriContent",
    "ask_client",
    "called_by",
    "create",
    "elicit",
    "hookimpl",
    "log",
    "repair_arguments",
    "report_progress",
    "sample",
    "text_for_model",
    "to_json_value",
    "tool",
    "watching_progress",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("chat", "dialects", "remote"):
            return importlib.import_module(f"aifn.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'aifn' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"aifn.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
