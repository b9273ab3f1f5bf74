"""Binders: functions that say where a parameter's value comes from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `aifn.tool` uses this module, and should not load pydantic.
    from aifn.functions.binding.parameter import Parameter
    from aifn.functions.binding.sources import Source
    from aifn.functions.call_arguments import AIFunctionArguments


@dataclass(frozen=True)
class ParameterBinding:
    """Where a parameter's value comes from, and whether the model is shown the parameter."""

    bind: Callable[[Parameter, AIFunctionArguments], Any] | Source | None = None
    """Returns the value for each call, and may be async. The value is not converted."""
    exclude_from_schema: bool = False


Binder = Callable[["Parameter"], ParameterBinding | None]


def chain_binders(binders: Iterable[Binder | None]) -> Binder | None:
    """Ask every binder. The first to give a value wins, and any of them can hide the parameter."""
    chain = [binder for binder in binders if binder is not None]
    if len(chain) < 2:
        return chain[0] if chain else None
    return lambda parameter: merge_bindings([binder(parameter) for binder in chain])


def merge_bindings(answers: Iterable[ParameterBinding | None]) -> ParameterBinding | None:
    """Combine answers about one parameter, the weightiest first."""
    given = [answer for answer in answers if answer is not None]
    if not given:
        return None
    bind = next((answer.bind for answer in given if answer.bind is not None), None)
    return ParameterBinding(bind, any(answer.exclude_from_schema for answer in given))
