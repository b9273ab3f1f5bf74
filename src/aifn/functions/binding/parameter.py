"""A parameter as a binder sees it."""

import dataclasses
from functools import cached_property
from typing import Any, Self

from aifn.functions.arguments.trusted import TrustedConverter
from aifn.functions.signature.parameter import DeclaredParameter


class Parameter(DeclaredParameter):
    """One parameter of a tool: its `name`, `annotation`, `metadata` and `default`."""

    @classmethod
    def of(cls, declared: DeclaredParameter) -> Self:
        """Copy a parameter that was read from a signature."""
        return cls(**{f.name: getattr(declared, f.name) for f in dataclasses.fields(declared)})

    def convert(self, value: object) -> Any:
        """Convert trusted text, or a JSON value, to this parameter's type.

        Raises:
            BindingError: It does not fit. The message leaves the value out.
        """
        return self._converter.convert(value)

    @cached_property
    def _converter(self) -> TrustedConverter:
        return TrustedConverter(self)
