"""Validating a value against a JSON schema, never fetching a reference."""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from aifn.functions.runtime.scoped import Scoped
from aifn.functions.shapes import JsonSchema

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_Keyword = Callable[..., Iterator[Exception]]
_USING_PATTERNS = ("pattern", "patternProperties", "additionalProperties", "unevaluatedProperties")
_MOST_VISITS = 200
"""Equal scalars are often one object, and each place should have its own message."""


@dataclass
class _Visit:
    """What has come of holding one value to one reference."""

    value: Any
    count: int = 0
    is_under_way: bool = False
    has_failed: bool = False


_visits: ContextVar[dict[tuple[str, int], _Visit]] = ContextVar("visits")


def validator_for(schema: JsonSchema | bool) -> "Validator":
    """Make a validator, by default of draft 2020-12. Only this imports the slow jsonschema."""
    import jsonschema
    import referencing

    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    validator: Validator = _mended(draft)(schema, registry=referencing.Registry())
    return validator


@functools.cache
def _mended(draft: Any) -> Any:
    import jsonschema

    keywords = {k: _if_readable(v) for k, v in draft.VALIDATORS.items() if k in _USING_PATTERNS}
    keywords["$ref"] = _bounded(draft.VALIDATORS["$ref"])
    if multiple_of := draft.VALIDATORS.get("multipleOf"):
        keywords["multipleOf"] = _tolerant(multiple_of)
    return jsonschema.validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _if_readable(keyword: _Keyword) -> _Keyword:
    """Pass over a pattern in another dialect than Python's, and over nothing else."""

    def check(*arguments: Any) -> Iterator[Exception]:
        with contextlib.suppress(re.error):
            yield from keyword(*arguments)

    return check


def _bounded(follow: _Keyword) -> _Keyword:
    """Keep references that loop, or that double at each step, from taking for ever."""
    import jsonschema

    def check(validator: Any, reference: str, value: Any, schema: Any) -> Iterator[Exception]:
        visits = _visits.get(None) or {}
        visit = visits.setdefault((reference, id(value)), _Visit(value))
        if visit.is_under_way or visit.count >= _MOST_VISITS:
            message = f"does not fit {reference}"
            return iter([jsonschema.ValidationError(message)] * visit.has_failed)
        visit.is_under_way, visit.count = True, visit.count + 1
        with Scoped(_visits, visits):
            errors = list(follow(validator, reference, value, schema))
        visit.is_under_way, visit.has_failed = False, bool(errors)
        return iter(errors)

    return check


def _tolerant(multiple_of: _Keyword) -> _Keyword:
    """Take 19.99 for a multiple of 0.01, as pydantic does and a float's division does not."""

    def check(validator: Any, step: float, value: Any, schema: Any) -> Iterator[Exception]:
        for error in multiple_of(validator, step, value, schema):
            with contextlib.suppress(OverflowError, ValueError):
                is_rough = isinstance(step, float) or isinstance(value, float)
                if is_rough and math.isclose(round(value / step) * step, value, rel_tol=1e-12):
                    continue
            yield error

    return check


def is_valid(value: Any, node: JsonSchema, root: JsonSchema) -> bool:
    """Say whether a value is known to fit one node of a schema."""
    try:
        return validator_for(root).evolve(schema=node).is_valid(value)
    except Exception:  # A reference that cannot be followed.
        return False
