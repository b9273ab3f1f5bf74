"""Validating a value against a JSON schema, never fetching a reference."""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from aifn.functions.shapes import JsonSchema

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_Keyword = Callable[..., Iterator[Exception]]
_USING_PATTERNS = ("pattern", "patternProperties", "additionalProperties", "unevaluatedProperties")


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
    if multiple_of := draft.VALIDATORS.get("multipleOf"):
        keywords["multipleOf"] = _tolerant(multiple_of)
    return jsonschema.validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _if_readable(keyword: _Keyword) -> _Keyword:
    """Pass over a pattern in another dialect than Python's, and over nothing else."""

    def check(*arguments: Any) -> Iterator[Exception]:
        with contextlib.suppress(re.error):
            yield from keyword(*arguments)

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
