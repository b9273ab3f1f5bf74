"""Getting pydantic-core to build a class's instances with a rewritten schema.

Given a finished model or pydantic dataclass, it ignores the schema and reuses the validator that
the class already has. The user's class must not be changed, so it is shown another.
"""

from collections.abc import Callable
from typing import Any

from pydantic_core import SchemaValidator


class _StandIn(type):
    real: type

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.real)


def stand_in_for(real: Any) -> type:
    """Make a class whose new instances, and whose only instances, are those of `real`."""
    return _StandIn(real.__name__, (), {"real": real, "__new__": lambda _: real.__new__(real)})


def build_through_init(
    cls: Any, validator: Callable[[], SchemaValidator]
) -> Callable[[Any, Callable[[Any], Any]], Any]:
    """Build a model that has its own `__init__` by calling that, as pydantic does."""

    def build(value: Any, validate: Callable[[Any], Any]) -> Any:
        if not isinstance(value, dict):
            return validate(value)
        instance = cls.__new__(cls)
        # `BaseModel.__init__` finds this before the class's validator, then replaces `__dict__`.
        instance.__dict__["__pydantic_validator__"] = validator()
        instance.__init__(**value)
        return instance

    return build
