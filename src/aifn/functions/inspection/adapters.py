"""Asking pydantic for the core schema of an annotation."""

import types
from collections import ChainMap
from typing import Any

from pydantic import ConfigDict, PydanticUndefinedAnnotation, TypeAdapter

from aifn.functions.core_schemas import Node, split_definitions, with_definitions
from aifn.functions.inspection.annotations import Namespace
from aifn.functions.inspection.typed_dicts import backport_typed_dicts

# A class that pydantic does not know is checked with `isinstance`. That keeps `Version | str`
# usable, and the fields beside a NumPy array; alone, such a class has no JSON schema.
CONFIG = ConfigDict(arbitrary_types_allowed=True)


def core_schema_of(hint: Any, namespace: Namespace | None = None, *, loosely: bool = False) -> Node:
    """Build the core schema of a type. With `loosely`, a name that cannot be found is `Any`."""
    # Inside a list, because a class that could have a config of its own takes no other.
    listed: Any = types.GenericAlias(list, (backport_typed_dicts(hint),))
    adapter: TypeAdapter[Any] = TypeAdapter(listed, config=CONFIG)
    if not adapter.pydantic_complete:
        _complete(adapter, namespace or Namespace(hint), loosely)
    root, definitions = split_definitions(dict(adapter.core_schema))
    return with_definitions(root.get("items_schema", {"type": "any"}), definitions)


def _complete(adapter: TypeAdapter[Any], namespace: Namespace, loosely: bool) -> None:
    """Supply the names that the fields of a class use, but only a type checker imports."""
    names = ChainMap(dict[str, Any](), namespace.with_type_checking_names)
    while True:
        try:
            adapter.rebuild(_types_namespace=names)
        except PydanticUndefinedAnnotation as error:
            if not loosely or not error.name or error.name in names:
                raise
            names[error.name] = Any
        else:
            return
