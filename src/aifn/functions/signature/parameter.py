"""A parameter as its callable declares it. `@aifn.tool` needs this, so it loads no pydantic."""

import inspect
import types
import typing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from aifn.common.errors import DefinitionError

EMPTY: Any = inspect.Parameter.empty
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
TOOL_MARK = "__aifn_options__"
"""The attribute in which `@aifn.tool` records its options."""

_DEPENDENCY_CLASSES = {
    ("fastapi", "Depends"),
    ("uncalled_for", "Dependency"),
    ("docket", "Dependency"),
}


@dataclass(frozen=True, eq=False)
class DeclaredParameter:
    """A parameter's name, type, metadata and default."""

    name: str
    annotation: Any = Any
    """The type, less its `Annotated` metadata. It is text if it could not be resolved."""
    metadata: tuple[Any, ...] = ()
    """What `Annotated` adds, and a `Field(...)` given as the default."""
    default: Any = EMPTY
    """`inspect.Parameter.empty` if there is none."""
    kind: inspect._ParameterKind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    hint: Any = field(default=Any, repr=False)
    """The annotation in full, with all its metadata."""
    unresolved: str | None = field(default=None, repr=False)
    """Why the annotation could not be resolved."""
    written_default: Any = field(default=EMPTY, repr=False)
    """The default that follows `=`, which `hint` does not tell."""

    @property
    def has_default(self) -> bool:
        """Whether the parameter can do without a value."""
        return self.default is not EMPTY

    @cached_property
    def value_type(self) -> Any:
        """The annotation, less any `| None`."""
        return without_none(self.annotation)


class Marker:
    """Metadata that says where a parameter's value comes from, such as `FromContext()`."""

    def __get_pydantic_json_schema__(self, schema: object, handler: object) -> Any:
        # Reached only inside a type that the model is shown, where the mark would protect nothing.
        raise DefinitionError(f"{self!r} can mark a whole parameter only, not a part of its type")


def is_dependency(item: object) -> bool:
    """Recognise FastAPI's and FastMCP's `Depends(...)` and its kin, without importing either."""
    bases = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(item).__mro__}
    return not bases.isdisjoint(_DEPENDENCY_CLASSES)


def static_attribute(holder: object, name: str) -> Any:
    """Return an attribute or `None`, running no code. A proxy or a mock claims to have any."""
    kind = type(holder)
    if kind in (types.FunctionType, types.ModuleType) and not hasattr(kind, name):
        return vars(holder).get(name)  # The same answer, ten times as fast.
    return inspect.getattr_static(holder, name, None)


def without_none(annotation: Any) -> Any:
    """Give `T` for `T | None`, and any other annotation as it is."""
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        members = [member for member in typing.get_args(annotation) if member is not type(None)]
        if len(members) == 1:
            return members[0]
    return annotation
