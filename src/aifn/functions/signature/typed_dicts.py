"""Letting pydantic read `typing.TypedDict` on Python 3.11, where it takes only the backport."""

import sys
import types
import typing
from typing import Any

import typing_extensions

from aifn.functions.signature.annotations import Namespace, map_arguments


def backport_typed_dicts(annotation: Any) -> Any:
    """Replace each `typing.TypedDict` in an annotation with an equal one that pydantic takes."""
    return annotation if sys.version_info >= (3, 12) else _replace(annotation, {})


def _replace(annotation: Any, twins: dict[Any, Any]) -> Any:
    if typing.is_typeddict(annotation):
        return twins.get(annotation) or _twin(annotation, twins)
    if typing.is_typeddict(origin := typing.get_origin(annotation)):
        arguments = tuple(_replace(argument, twins) for argument in typing.get_args(annotation))
        return _replace(origin, twins)[arguments]
    return map_arguments(annotation, lambda argument: _replace(argument, twins))


def _twin(cls: Any, twins: dict[Any, Any]) -> Any:
    # The twin is registered before its fields are read, since they may refer back to it.
    generic = (typing.Generic[cls.__parameters__],) if hasattr(cls, "__parameters__") else ()  # type: ignore[index]
    twin: Any = types.new_class(cls.__name__, (typing_extensions.TypedDict, *generic))
    twins[cls] = twin
    namespace = Namespace(cls, owner=cls)
    twin.__annotations__ = {
        name: _replace(namespace.resolve(hint), twins) for name, hint in cls.__annotations__.items()
    }
    for name in ("__module__", "__doc__", "__required_keys__", "__optional_keys__"):
        setattr(twin, name, getattr(cls, name))
    if hasattr(cls, "__pydantic_config__"):
        twin.__pydantic_config__ = cls.__pydantic_config__
    return twin
