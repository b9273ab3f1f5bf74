"""Where in a result the writer stands."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from aifn.functions.errors import ResultError
from aifn.functions.wording import Path, format_path


class Place(NamedTuple):
    """A path, with what the enclosing class has to say about writing."""

    path: Path
    config: Mapping[str, Any]
    """The settings of the nearest class that has any."""
    record: Any = None
    """The record whose field this is, for a field's own serializer."""
    field_name: str | None = None

    def at(self, step: str | int) -> "Place":
        """Step into a key or an item."""
        return Place((*self.path, step), self.config, self.record, self.field_name)

    def error(self, message: str) -> ResultError:
        """Make the error for the value here."""
        return ResultError(message, format_path(self.path, "result") if self.path else "")


ROOT = Place((), MappingProxyType({}))
