"""The rewrites that more than one provider calls for."""

from collections.abc import Callable, Collection
from typing import Any

from aifn.dialects import reshaping, transforms
from aifn.dialects.dialect import Rewrite
from aifn.schema import normalize
from aifn.schema.walk import JsonSchema

STRING_FORMATS = (
    "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid",
)  # fmt: skip

OBJECT_ROOT = Rewrite("root", transforms.object_root)
DRAFT = Rewrite(
    "draft",
    normalize.as_draft_2020,
    "this is written as in an older draft of JSON Schema",
    "It is translated to draft 2020-12.",
)
REQUIRED = Rewrite(
    "required",
    transforms.describe_required,
    "required names a key that is not among the properties",
    "A property of that name is added.",
)
NORMAL_FORM = (
    Rewrite("reference", normalize.references_to_definitions),
    DRAFT,
    Rewrite("alternatives", normalize.unions_outermost),
    REQUIRED,
)
ARRAY_ITEMS = Rewrite(
    "array-items",
    transforms.give_arrays_items,
    "an array must describe its items",
    "It is given items that allow anything.",
)
ONE_OF = Rewrite(
    "one-of", transforms.one_of_as_any_of, "oneOf is not supported", "It is written as anyOf."
)

FIXED_FORMS = (
    *NORMAL_FORM,
    Rewrite("root", lambda schema: transforms.object_root(schema or {"properties": {}})),
    Rewrite("booleans", transforms.booleans_as_objects),
    Rewrite("all-of", transforms.unwrap_all_of),
    Rewrite("one-type", transforms.one_type_each),
    Rewrite("one-type", transforms.relevant_keywords),
    ONE_OF,
    Rewrite(
        "dictionary",
        reshaping.maps_as_entries,
        "an object must name all its keys",
        'The model sends a list of {"key", "value"}, and the tool receives a dictionary.',
        reshaping.entries_to_map,
    ),
    Rewrite(
        "tuple",
        reshaping.tuples_as_objects,
        "an array's items must all be alike",
        "The model sends a list if they are, or else an object. The tool receives a tuple.",
        reshaping.object_to_tuple,
    ),
    Rewrite("array-items", transforms.give_arrays_items),
    Rewrite(
        "any-value",
        reshaping.anything_as_text,
        "every value must have a type",
        "The model sends JSON text, and the tool receives the parsed value.",
        reshaping.text_to_anything,
    ),
)
"""For a provider that takes only values of one known structure."""

CLOSED = Rewrite(
    "closed",
    transforms.close_objects,
    "an object must forbid other keys",
    "It is given additionalProperties: false.",
)


def only_keywords(
    taken: Collection[str], is_refused: Callable[[str, Any], bool] = lambda *_: False
) -> Rewrite:
    """Make a rewrite that moves keywords into the description, unless they are in `taken`.

    A keyword in `taken` is moved too if `is_refused(keyword, value)` is true.
    """

    def transform(schema: JsonSchema) -> JsonSchema:
        return transforms.move_to_description(
            schema, lambda k, v: k != "description" and (k not in taken or is_refused(k, v))
        )

    fix = "It is stated in the description, and still holds for the call."
    return Rewrite("keyword", transform, "{} is not supported", fix)


def is_reshaped_default(keyword: str, value: Any) -> bool:
    """Recognise a default that may hold a dictionary or a tuple in a form that cannot be sent."""
    return keyword == "default" and isinstance(value, dict | list) and bool(value)
