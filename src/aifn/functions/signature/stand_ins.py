"""Getting pydantic-core to build a class's instances with a rewritten schema.

Given a finished model or pydantic dataclass, it ignores the schema and reuses the validator that
the class already has. The user's class must not be changed, so it is shown another.
"""

import functools
from collections.abc import Callable
from typing import Any

from pydantic_core import SchemaValidator


def stand_in_for(real: Any) -> type:
    """Make a class whose new instances, and whose only instances, are those of `real`.

    Both hooks are C callables where they can be, since pydantic-core calls them for every object.
    """
    is_usual = real.__new__ is object.__new__ and real.__init__ is not object.__init__
    new = functools.partial(object.__new__, real) if is_usual else lambda _: real.__new__(real)
    is_instance = vars(type)["__instancecheck__"].__get__(real)
    metaclass = type("StandIn", (type,), {"__instancecheck__": is_instance})
    stand_in: type = metaclass(real.__name__, (), {"__new__": staticmethod(new)})
    return stand_in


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
