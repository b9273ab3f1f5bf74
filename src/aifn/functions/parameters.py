"""A callable's parameter, and the answer to where its value comes from."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aifn.functions.arguments import AIFunctionArguments
    from aifn.functions.sources import Source

EMPTY: Any = inspect.Parameter.empty


@dataclass(frozen=True, eq=False)
class Parameter:
    """One parameter of a tool, as a binder sees it."""

    name: str
    annotation: Any = Any
    """The type, less its `Annotated` metadata. It is text if it could not be resolved."""
    metadata: tuple[Any, ...] = ()
    """What `Annotated` adds, and a `Field(...)` given as the default."""
    default: Any = EMPTY
    """`inspect.Parameter.empty` if there is none."""
    kind: inspect._ParameterKind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    hint: Any = field(default=Any, repr=False)
    """The annotation in full, as pydantic is to read it."""
    unresolved: str | None = field(default=None, repr=False)
    """Why the annotation could not be resolved."""

    @property
    def has_default(self) -> bool:
        """Whether the parameter can do without a value."""
        return self.default is not EMPTY

    @cached_property
    def value_type(self) -> Any:
        """The annotation, less any `| None`."""
        return without_none(self.annotation)

    def convert(self, value: object) -> Any:
        """Convert trusted text, or a JSON value, to this parameter's type.

        Raises:
            BindingError: It does not fit. The message leaves the value out.
        """
        return self._convert(value)

    @cached_property
    def _convert(self) -> Callable[[object], Any]:
        # Imported late: `aifn.tool` and plugins use this module, and should not load pydantic.
        from aifn.functions.conversion.trusted import TrustedConverter

        return TrustedConverter(self).convert


@dataclass(frozen=True)
class ParameterBinding:
    """Where a parameter's value comes from, and whether the model is shown the parameter."""

    bind: Callable[[Parameter, AIFunctionArguments], Any] | Source | None = None
    """Gives the value on each call, sync or async. Its answer is not converted."""
    exclude_from_schema: bool = False


Binder = Callable[[Parameter], ParameterBinding | None]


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


def without_none(annotation: Any) -> Any:
    """Give `T` for `T | None`, and any other annotation as it is."""
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        members = [member for member in typing.get_args(annotation) if member is not type(None)]
        if len(members) == 1:
            return members[0]
    return annotation
