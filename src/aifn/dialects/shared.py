"""The rewrites and rules that more than one provider needs."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from aifn.common.wording import join
from aifn.dialects import reshaping, transforms
from aifn.dialects.dialect import Fault, Rewrite, Rule, Severity
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.schema import normalize
from aifn.schema import text as json_text
from aifn.schema.shape import Shape
from aifn.schema.walk import ROOT, JsonSchema, cycles, listed_values, target_of, types_of, walk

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


def tool_name(pattern: str, severity: Severity = "error") -> Rule:
    """Make a rule that a tool's name must match a pattern."""

    def faults(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
        if not re.fullmatch(pattern, function.name):
            yield "", f"the name {function.name!r} does not match {pattern}"

    return Rule(
        "tool-name", severity, "Rename it, or pass name=... where it is made a tool.", faults
    )


def property_names(pattern: str) -> Rule:
    """Make a rule that each property's name must match a pattern."""

    def faults(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
        for path, node in walk(schema):
            names = (n for n in node.get("properties", ()) if not re.fullmatch(pattern, n))
            yield from ((f"{path}.{name}", f"the name does not match {pattern}") for name in names)

    return Rule("property-name", "error", "Rename it, or give it a Field(alias=...).", faults)


def plain_root(*refused: str) -> Rule:
    """Make the rule that the root is an object, without these keywords."""

    def faults(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
        if schema.get("type") != "object":
            yield ROOT, "the root is not an object"
        yield from ((ROOT, f"the root has {keyword}") for keyword in refused if keyword in schema)

    return Rule("root", "error", "Make it one parameter of an object.", faults)


def _recursion(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
    return ((path, "this type is recursive") for path in cycles(schema))


def _unresolved_references(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
    for path, node in walk(schema):
        if "$ref" in node and target_of(node, schema) is None:
            yield path, f"{node['$ref']} is not in the schema"


def _choices_of_another_type(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
    for path, node in walk(schema):
        types, listed = types_of(node), listed_values(node)
        if not (types and listed):
            continue
        shape = Shape.of({"type": types})
        strays = [each for each in listed if not shape.admits_kind_of(each)]
        if strays:
            value = json_text.dumps(strays[0])[:60]
            yield path, f"it lists the value {value}, but its type is {join(types)}"


def choices_of_the_type(severity: Severity) -> Rule:
    """Make the rule that each value of an `enum` or `const` has the type that is stated."""
    fix = "Correct the type or the values. The choices for an array's items go under `items`."
    return Rule("enum-type", severity, fix, _choices_of_another_type)


NO_RECURSION = Rule(
    "recursion", "error", "Use a flat list in which each item has its parent's id.", _recursion
)
LOCAL_REFERENCES = Rule(
    "reference", "error", "Put the definition under $defs.", _unresolved_references
)
