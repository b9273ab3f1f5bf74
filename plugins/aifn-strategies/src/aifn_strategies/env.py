"""The `env` binder: parameters that come from environment variables."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import aifn


@dataclasses.dataclass(frozen=True)
class FromEnv:
    """Marks a parameter that the `env` binder fills from an environment variable.

    Write `Annotated[str, FromEnv("API_KEY")]`. The model never sees the parameter.
    """

    variable: str | None = None
    """The name of the variable. By default it is the parameter's name in capitals."""

    def __get_pydantic_json_schema__(self, schema: object, handler: object) -> NoReturn:
        # Without the binder, the model would be asked for the secret.
        raise aifn.DefinitionError("it is marked FromEnv; pass --binder env, or configure it")


def env_binder(
    variables: Mapping[str, str],
) -> Callable[[aifn.Parameter], aifn.ParameterBinding | None]:
    """Make the binder. `variables` maps the names of unmarked parameters to their variables."""
    if not isinstance(variables, Mapping) or not all(type(v) is str for v in variables.values()):
        raise ValueError('the setting strategies.env must be a table, {parameter = "VARIABLE"}')

    def env(parameter: aifn.Parameter) -> aifn.ParameterBinding | None:
        """Fill marked or configured parameters from environment variables."""
        marks = [item for item in parameter.metadata if item is FromEnv or type(item) is FromEnv]
        if not marks and parameter.name not in variables:
            return None
        marked = marks[0].variable if marks else None
        variable = variables.get(parameter.name) or marked or parameter.name.upper()
        return aifn.ParameterBinding(_Reader(variable), exclude_from_schema=True)

    env.parameters = list(variables)  # type: ignore[attr-defined]
    return env


class _Reader:
    def __init__(self, variable: str) -> None:
        self.origin = f"${variable}"
        self._variable = variable

    def __call__(self, parameter: aifn.Parameter, arguments: aifn.AIFunctionArguments) -> Any:
        text = os.environ.get(self._variable)
        if text is None and parameter.has_default:
            return parameter.default
        if text is None:
            raise aifn.BindingError(
                f"parameter '{parameter.name}' needs the environment variable {self._variable}"
            )
        try:
            return parameter.convert(text)
        except aifn.BindingError as error:
            raise aifn.BindingError(f"{self.origin}: {error}") from None
