"""Environment variables that a case sets, which outrank those in a server's configuration."""

import contextlib
import os
from collections.abc import Iterator, Mapping

_layers: list[Mapping[str, str | None]] = []


@contextlib.contextmanager
def environment(shared: Mapping[str, str | None], own: Mapping[str, str | None]) -> Iterator[None]:
    """Set the settings' variables and a case's own for a block. `None` removes one."""
    variables = {**shared, **own}
    before = {name: os.environ.get(name) for name in variables}
    _layers.append(own)
    try:
        _set(variables)
        yield
    finally:
        _layers.remove(own)
        _set(before)


def case_environment() -> dict[str, str | None]:
    """Return the variables that the running case has set, with `None` for those it removed."""
    return {name: value for layer in _layers for name, value in layer.items()}


def _set(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
