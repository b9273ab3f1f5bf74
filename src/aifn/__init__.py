"""Typed Python callables as tools for language models, and a workbench to test them.

PYTEST_DONT_REWRITE: `aifn test` has imported this package before it starts pytest.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aifn.console.console import Console
    from aifn.functions.arguments.repair import repair_arguments
    from aifn.functions.base import AIFunction
    from aifn.functions.binding.binders import ParameterBinding
    from aifn.functions.binding.parameter import Parameter
    from aifn.functions.binding.services import Services
    from aifn.functions.binding.sources import FromContext, FromServices
    from aifn.functions.call_arguments import AIFunctionArguments, ServiceProvider
    from aifn.functions.cancellation import CancellationToken
    from aifn.functions.client import ToolClient, ask_client, called_by, elicit, log, sample
    from aifn.functions.content import AIContent, DataContent, TextContent, UriContent
    from aifn.functions.declaration import AIFunctionDeclaration
    from aifn.functions.errors import (
        AifnError,
        ArgumentError,
        BindingError,
        DefinitionError,
        Problem,
        ResultError,
        ToolError,
    )
    from aifn.functions.factory import AIFunctionFactory, create
    from aifn.functions.json.shape import Shape
    from aifn.functions.json_options import SchemaOptions, SerializerOptions
    from aifn.functions.limits import Limits
    from aifn.functions.marker import tool
    from aifn.functions.model_errors import text_for_model
    from aifn.functions.options import AIFunctionFactoryOptions
    from aifn.functions.progress import report_progress, watching_progress
    from aifn.functions.results.result_type import to_json_value
    from aifn.functions.wrappers import ApprovalRequiredAIFunction, DelegatingAIFunction
    from aifn.host.hookspecs import hookimpl
    from aifn.host.host import Host
    from aifn.testing.cases.recording import CaseRecorder
    from aifn.testing.cases.surroundings import CaseContext
    from aifn.testing.evals.evaluation import Evaluation
    from aifn.testing.evals.recording import EvalRecorder

# Each name is imported at its first use, so that a plugin which needs only `hookimpl`, or a module
# that only marks its tools, does not load pydantic.
_HOMES = {
    "AIContent": "functions.content",
    "AIFunction": "functions.base",
    "AIFunctionArguments": "functions.call_arguments",
    "AIFunctionDeclaration": "functions.declaration",
    "AIFunctionFactory": "functions.factory",
    "AIFunctionFactoryOptions": "functions.options",
    "AifnError": "functions.errors",
    "ApprovalRequiredAIFunction": "functions.wrappers",
    "ArgumentError": "functions.errors",
    "BindingError": "functions.errors",
    "CancellationToken": "functions.cancellation",
    "ToolClient": "functions.client",
    "ask_client": "functions.client",
    "called_by": "functions.client",
    "elicit": "functions.client",
    "log": "functions.client",
    "sample": "functions.client",
    "CaseContext": "testing.cases.surroundings",
    "CaseRecorder": "testing.cases.recording",
    "Console": "console.console",
    "DataContent": "functions.content",
    "DefinitionError": "functions.errors",
    "DelegatingAIFunction": "functions.wrappers",
    "EvalRecorder": "testing.evals.recording",
    "Evaluation": "testing.evals.evaluation",
    "FromContext": "functions.binding.sources",
    "FromServices": "functions.binding.sources",
    "Host": "host.host",
    "Limits": "functions.limits",
    "Parameter": "functions.binding.parameter",
    "ParameterBinding": "functions.binding.binders",
    "Problem": "functions.errors",
    "ResultError": "functions.errors",
    "SchemaOptions": "functions.json_options",
    "SerializerOptions": "functions.json_options",
    "ServiceProvider": "functions.call_arguments",
    "Services": "functions.binding.services",
    "Shape": "functions.json.shape",
    "TextContent": "functions.content",
    "ToolError": "functions.errors",
    "UriContent": "functions.content",
    "create": "functions.factory",
    "hookimpl": "host.hookspecs",
    "repair_arguments": "functions.arguments.repair",
    "report_progress": "functions.progress",
    "text_for_model": "functions.model_errors",
    "to_json_value": "functions.results.result_type",
    "tool": "functions.marker",
    "watching_progress": "functions.progress",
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
