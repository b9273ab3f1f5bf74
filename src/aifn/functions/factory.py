"""`AIFunctionFactory`: the way from a callable to an `AIFunction`."""

from collections.abc import Callable
from typing import Any

from aifn.functions.base import AIFunction
from aifn.functions.function import CallableFunction
from aifn.functions.marker import recorded_options
from aifn.functions.options import AIFunctionFactoryOptions, options_from, overlay
from aifn.functions.wrappers import ApprovalRequiredAIFunction


class AIFunctionFactory:
    """Creates functions that share some options.

    Options given to `create` override those of `@aifn.tool`, which override the factory's.
    """

    def __init__(self, options: AIFunctionFactoryOptions | None = None, **overrides: Any) -> None:
        self._options = overlay(options, options_from(overrides))

    def create(
        self,
        function: Callable[..., Any],
        options: AIFunctionFactoryOptions | None = None,
        **overrides: Any,
    ) -> AIFunction:
        """Make an `AIFunction` from a callable, which is not changed.

        Raises:
            DefinitionError: The callable cannot be a tool. The message says what to change.
        """
        layers = self._options, recorded_options(function), options, options_from(overrides)
        return create_with(function, overlay(*layers))


def create_with(function: Callable[..., Any], options: AIFunctionFactoryOptions) -> AIFunction:
    """Make an `AIFunction` by these options alone."""
    created = CallableFunction(function, options)
    return ApprovalRequiredAIFunction(created) if options.requires_approval else created


def create(
    function: Callable[..., Any], options: AIFunctionFactoryOptions | None = None, **overrides: Any
) -> AIFunction:
    """Make an `AIFunction` from a typed callable, as in `aifn.create(refund, read_only=True)`.

    The keywords are the fields of `AIFunctionFactoryOptions`.

    Raises:
        DefinitionError: The callable cannot be a tool. The message says what to change.
    """
    return AIFunctionFactory().create(function, options, **overrides)
