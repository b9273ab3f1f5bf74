"""Rules that apply to every tool, whatever the provider."""

import inspect
from collections.abc import Iterator

from aifn.dialects.rules import Fault, Rule
from aifn.functions.base import Forwarding
from aifn.functions.declaration import INVALID_KEYWORDS, MALFORMED, AIFunctionDeclaration
from aifn.functions.function import CallableFunction, result_fault
from aifn.functions.json import text as json_text
from aifn.functions.json.shape import Shape
from aifn.functions.json.validate import fits_node
from aifn.functions.json.walk import ROOT, JsonSchema, walk
from aifn.functions.secret_names import GUESSES
from aifn.functions.signature.json_schema import without_secret_defaults
from aifn.functions.wording import did_you_mean

_LONGEST_DESCRIPTION = 2048


def _invalid_keywords(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
    for pointer in function.additional_properties.get(INVALID_KEYWORDS, ()):
        yield "", f"{pointer} is not valid JSON Schema, so aifn leaves it out"
    for fault in function.additional_properties.get(MALFORMED, ()):
        yield "", f"{fault}, so a client may refuse the server's whole listing"


def _no_description(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
    if not function.description.strip():
        yield "", "the model is told nothing but its name"


def _cut_description(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
    if (size := len(function.description)) > _LONGEST_DESCRIPTION:
        limits = "Claude Code shows 2,048 or 4,096, by its version"
        yield "", f"its description has {size:,} characters, and {limits}"


def _untyped(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
    shape = Shape.of(schema)
    for name in shape.properties:
        if shape.child(name).is_untyped:
            yield f"{ROOT}.{name}", "it has no type, so the model may send anything"


def _stray_documentation(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
    leaf = function.find(CallableFunction)
    parameters = leaf.signature.parameters if leaf else ()
    if leaf and all(each.kind is not inspect.Parameter.VAR_KEYWORD for each in parameters):
        for name in leaf.signature.docstring.strays:
            hint = did_you_mean(name, [each.name for each in parameters])
            yield (
                f"{ROOT}.{name}",
                f"the docstring describes it, but there is no such parameter{hint}",
            )


def _bad_defaults(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
    for path, node in walk(schema):
        if "default" in node and not fits_node(node["default"], node, schema):
            default = json_text.dumps(node["default"])[:60]
            yield path, f"its default, {default}, would be refused if the model sent it"


def _secret_defaults(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
    declared = getattr(function, "secret_names", GUESSES)
    while isinstance(function, Forwarding):
        function = function.inner
    if isinstance(function, CallableFunction):
        names, told = function.secret_defaults, "aifn leaves the default out of the schema"
    else:
        names = without_secret_defaults(function.json_schema, declared)[1]
        told = "its own schema shows that"
    for name in names:
        yield f"{ROOT}.{name}", f"a model can see and set it, and its default is a secret; {told}"


def _unwritable_result(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
    if fault := result_fault(function):
        yield "result", fault


RULES = (
    Rule(
        "unwritable-result",
        "error",
        "Every call fails until you change the return type.",
        _unwritable_result,
    ),
    Rule("invalid-schema", "error", "Correct it in the server.", _invalid_keywords),
    Rule(
        "no-description", "warning", "Write a docstring that says when to use it.", _no_description
    ),
    Rule("cut-description", "warning", "Shorten it, and put the gist first.", _cut_description),
    Rule("untyped", "warning", "Annotate the parameter.", _untyped),
    Rule("stray-documentation", "warning", "Correct the docstring.", _stray_documentation),
    Rule("bad-default", "warning", "Change the default, or widen the type.", _bad_defaults),
    Rule(
        "secret-default",
        "warning",
        "Hide the parameter with --bind or aifn.FromContext, or read the secret inside the tool.",
        _secret_defaults,
    ),
)
