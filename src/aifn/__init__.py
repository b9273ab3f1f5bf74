"""Typed Python callables as tools for language models, and a workbench to test them.

PYTEST_DONT_REWRITE: `aifn test` has imported this package before it starts pytest.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aifn.common.errors import AifnError as AifnError
    from aifn.common.errors import ArgumentError as ArgumentError
    from aifn.common.errors import BindingError as BindingError
    from aifn.common.errors import DefinitionError as DefinitionError
    from aifn.common.errors import Problem as Problem
    from aifn.common.errors import ResultError as ResultError
    from aifn.common.errors import ToolError as ToolError
    from aifn.common.errors import text_for_model as text_for_model
    from aifn.console.protocol import Console as Console
    from aifn.functions.arguments.repair import repair_arguments as repair_arguments
    from aifn.functions.base import AIFunction as AIFunction
    from aifn.functions.base import ApprovalRequiredAIFunction as ApprovalRequiredAIFunction
    from aifn.functions.base import DelegatingAIFunction as DelegatingAIFunction
    from aifn.functions.binding.services import Services as Services
    from aifn.functions.binding.sources import FromContext as FromContext
    from aifn.functions.binding.sources import FromServices as FromServices
    from aifn.functions.binding.sources import Parameter as Parameter
    from aifn.functions.binding.sources import ParameterBinding as ParameterBinding
    from aifn.functions.client import ToolClient as ToolClient
    from aifn.functions.client import ask_client as ask_client
    from aifn.functions.client import called_by as called_by
    from aifn.functions.client import elicit as elicit
    from aifn.functions.client import log as log
    from aifn.functions.client import report_progress as report_progress
    from aifn.functions.client import sample as sample
    from aifn.functions.client import watching_progress as watching_progress
    from aifn.functions.content import AIContent as AIContent
    from aifn.functions.content import DataContent as DataContent
    from aifn.functions.content import TextContent as TextContent
    from aifn.functions.content import UriContent as UriContent
    from aifn.functions.declaration import AIFunctionDeclaration as AIFunctionDeclaration
    from aifn.functions.declaration import SchemaOptions as SchemaOptions
    from aifn.functions.declaration import SerializerOptions as SerializerOptions
    from aifn.functions.function import AIFunctionFactory as AIFunctionFactory
    from aifn.functions.function import create as create
    from aifn.functions.inputs import AIFunctionArguments as AIFunctionArguments
    from aifn.functions.inputs import CancellationToken as CancellationToken
    from aifn.functions.inputs import ServiceProvider as ServiceProvider
    from aifn.functions.options import AIFunctionFactoryOptions as AIFunctionFactoryOptions
    from aifn.functions.options import tool as tool
    from aifn.functions.results.result_type import to_json_value as to_json_value
    from aifn.host.hookspecs import CaseContext as CaseContext
    from aifn.host.hookspecs import hookimpl as hookimpl
    from aifn.host.host import Host as Host
    from aifn.schema.shape import Shape as Shape
    from aifn.schema.text import Limits as Limits
    from aifn.testing.cases.saving import CaseRecorder as CaseRecorder
    from aifn.testing.evals.evaluation import Evaluation as Evaluation
    from aifn.testing.evals.files import EvalRecorder as EvalRecorder
    from aifn.testing.fuzzing.model import FuzzCall as FuzzCall
    from aifn.testing.fuzzing.model import FuzzRule as FuzzRule

# Each name is imported at its first use, so that a plugin which needs only `hookimpl`, or a module
# that only marks its tools, does not load pydantic. Type checkers read the imports above instead.
_EXPORTS = {
    "common.errors": "AifnError ArgumentError BindingError DefinitionError Problem "
    "ResultError ToolError text_for_model",
    "console.protocol": "Console",
    "functions.arguments.repair": "repair_arguments",
    "functions.base": "AIFunction ApprovalRequiredAIFunction DelegatingAIFunction",
    "functions.binding.services": "Services",
    "functions.binding.sources": "FromContext FromServices Parameter ParameterBinding",
    "functions.client": "ToolClient ask_client called_by elicit log "
    "report_progress sample watching_progress",
    "functions.content": "AIContent DataContent TextContent UriContent",
    "functions.declaration": "AIFunctionDeclaration SchemaOptions SerializerOptions",
    "functions.function": "AIFunctionFactory create",
    "functions.inputs": "AIFunctionArguments CancellationToken ServiceProvider",
    "functions.options": "AIFunctionFactoryOptions tool",
    "functions.results.result_type": "to_json_value",
    "host.hookspecs": "CaseContext hookimpl",
    "host.host": "Host",
    "schema.shape": "Shape",
    "schema.text": "Limits",
    "testing.cases.saving": "CaseRecorder",
    "testing.evals.evaluation": "Evaluation",
    "testing.evals.files": "EvalRecorder",
    "testing.fuzzing.model": "FuzzCall FuzzRule",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name in ("chat", "dialects", "remote"):
            return importlib.import_module(f"aifn.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'aifn' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"aifn.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
