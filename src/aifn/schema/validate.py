"""Validating a value against a JSON schema, and saying in words what is wrong with it.

jsonschema-rs does the checking. No reference is ever fetched.
"""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import jsonschema_rs

from aifn.common.errors import DefinitionError, Problem
from aifn.common.wording import JsonPath, did_you_mean, format_path, join
from aifn.schema.normalize import is_known_draft, without_invalid_keywords
from aifn.schema.shape import Shape
from aifn.schema.text import kind_of
from aifn.schema.walk import JsonSchema, follow, map_schema

_NON_FINITE = ("NaN", "Infinity", "-Infinity")  # How a result spells what JSON has no number for.
_LONGEST_VALUE = 60
_MOST_PROBLEMS = 100
_MOST_PLAIN_LEVELS = 16
_PYTHON_PATTERN = "aifn:pattern"
_UNION = "aifn:union"
_URI = "urn:aifn:schema"


class _Fault(NamedTuple):
    path: JsonPath
    keyword: str
    bound: Any
    value: Any


class JsonValidator:
    """Checks values against one schema.

    A keyword that is not valid JSON Schema allows anything, and so does a reference that leads
    outside the schema.
    """

    def __init__(self, schema: JsonSchema) -> None:
        self._schema = schema

    @cached_property
    def accepts(self) -> Callable[[Any], bool]:
        """The native check. It raises `ValueError` for a value that is not plain JSON."""
        try:
            return _compile(self._schema).is_valid
        except ValueError:
            return _CompiledSchema(self._schema).validator().is_valid

    def is_valid(self, value: Any) -> bool:
        """Return whether a JSON value fits the schema."""
        try:
            return self.accepts(value)
        except ValueError:
            return self.accepts(plain_json(value))

    def problems(self, value: Any) -> list[Problem]:
        """List where arguments break the schema, each with what was expected."""
        return self._as_problems(self._faults(value), value, "", "expected {}, got {}")

    def result_problems(self, value: Any) -> list[Problem]:
        """List where a result breaks the schema. `"NaN"` and `"Infinity"` count as numbers."""

        def is_number(each: _Fault) -> bool:
            return each.value in _NON_FINITE and "number" in self._shape.at(each.path, value).kinds

        faults = itertools.filterfalse(is_number, self._faults(value))
        return self._as_problems(faults, value, "result", "declared as {}, but is {}")

    @cached_property
    def _shape(self) -> Shape:
        return Shape.of(self._compiled.schema)

    @cached_property
    def _compiled(self) -> "_CompiledSchema":
        return _CompiledSchema(self._schema, stops_at_unions=True)

    def _faults(self, value: Any) -> Iterator[_Fault]:
        if not self.is_valid(value):
            plain = plain_json(value)
            yield from self._faults_at(None, plain, self._shape, ())

    def _faults_at(
        self, node: JsonSchema | None, value: Any, shape: Shape, path: JsonPath
    ) -> Iterator[_Fault]:
        for error in self._compiled.validator(node).iter_errors(value):
            steps = tuple(error.instance_path)
            fault = _Fault(path + steps, error.kind.name, error.kind.value, error.instance)
            if fault.keyword != "not" or _UNION not in fault.bound:
                yield fault
                continue
            # A union failed. Tell what is wrong by the member that the value comes nearest to.
            here = shape.at(steps, value)
            alike = (
                n for n in here.alternatives if Shape([n], here.root).admits_kind_of(fault.value)
            )
            member = next((each for each in alike if steps or each is not node), None)
            inner: list[_Fault] = []
            if member:
                found = self._faults_at(member, fault.value, Shape([member], here.root), fault.path)
                inner = list(itertools.islice(found, _MOST_PROBLEMS))
            yield from inner or [fault._replace(keyword="type")]

    def _as_problems(
        self, faults: Iterator[_Fault], whole: Any, root: str, form: str
    ) -> list[Problem]:
        problems = (
            Problem(format_path(path, root), message)
            for fault in faults
            for path, message in _messages(fault, self._shape.at(fault.path, whole), form)
        )
        return list(dict.fromkeys(itertools.islice(problems, _MOST_PROBLEMS)))


def fits_node(value: Any, node: JsonSchema, root: JsonSchema) -> bool:
    """Return whether a value is known to fit one node, whose references are to `root`."""
    try:
        return _CompiledSchema(root).validator(node).is_valid(plain_json(value))
    except (DefinitionError, ValueError):
        return False


class _CompiledSchema:
    """A schema in a form that jsonschema-rs can compile, from its root or from any node."""

    def __init__(self, schema: JsonSchema, *, stops_at_unions: bool = False) -> None:
        """With `stops_at_unions`, a union that fails gives one error, and none for its members.

        The errors of every member of a recursive union would take time that doubles at each level.
        """
        self.schema = without_invalid_keywords(schema)[0]
        self._stops_at_unions = stops_at_unions
        self._root = self._compilable(self.schema)
        self._validators: dict[int, tuple[object, jsonschema_rs.Validator]] = {}

    def validator(self, node: JsonSchema | None = None) -> jsonschema_rs.Validator:
        if id(node) not in self._validators:
            try:
                self._validators[id(node)] = node, self._compile_at(node)
            except (ValueError, jsonschema_rs.ReferencingError) as error:
                reason = str(error).partition("\n")[0]
                raise DefinitionError(f"the schema cannot be used: {reason}") from None
        return self._validators[id(node)][1]

    def _compile_at(self, node: JsonSchema | None) -> jsonschema_rs.Validator:
        if node is None:
            return _compile(self._root)
        whole = self._root | {"aifn:node": self._compilable(node)}
        registry = jsonschema_rs.Registry([(_URI, whole)], retriever=_refuse_to_fetch)
        return jsonschema_rs.validator_at(_URI, "/aifn:node", registry=registry, **_OPTIONS)

    def _compilable(self, node: JsonSchema) -> JsonSchema:
        plain: JsonSchema = plain_json(map_schema(node, self._adapted))
        return plain

    def _adapted(self, node: JsonSchema, _: object) -> JsonSchema:
        node = {key: value for key, value in node.items() if self._can_use(key, value)}
        if "pattern" in node and not _is_ecma(node["pattern"]):
            node[_PYTHON_PATTERN] = node.pop("pattern")
        patterned = node.get("patternProperties")
        if patterned:
            usable = {key: part for key, part in patterned.items() if _is_ecma(key)}
            node["patternProperties"] = usable if usable == patterned else usable | {"": True}
        for keyword in ("anyOf", "oneOf"):
            if self._stops_at_unions and keyword in node:
                hidden = {"not": {_UNION: True, "not": {keyword: node.pop(keyword)}}}
                node["allOf"] = [*node.get("allOf", ()), hidden]
        return node

    def _can_use(self, keyword: str, value: Any) -> bool:
        if keyword == "$ref":
            is_moved = self._stops_at_unions and re.search("/(?:any|one)Of/", value)
            return follow(value, self.schema) is not None and not is_moved
        return is_known_draft(value) if keyword == "$schema" else keyword not in ("$id", "id")


class _PythonPattern:
    """Checks a pattern that is in Python's syntax, such as one that ends with `\\Z`."""

    def __init__(self, parent: JsonSchema, pattern: str, path: object) -> None:
        self._pattern = pattern

    def validate(self, value: object) -> None:
        with contextlib.suppress(re.error):
            if isinstance(value, str) and not re.search(self._pattern, value):
                raise ValueError("does not match")


_OPTIONS: dict[str, Any] = {
    "offline": True,
    "validate_formats": False,
    "keywords": {_PYTHON_PATTERN: _PythonPattern},
}


def _compile(schema: JsonSchema) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(schema, **_OPTIONS)


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError(f"{uri} is not fetched")


def _is_ecma(pattern: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(_compile({"pattern": pattern}))
    return False


def plain_json(value: Any) -> Any:
    """Replace what jsonschema-rs cannot read: a subclass of float, or half a surrogate pair."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


@functools.cache
def plain_json_check(max_depth: int) -> Callable[[Any], bool]:
    """Make a fast check that a value is shallow JSON with only finite numbers.

    If the check returns `False`, or raises `ValueError` for an object that is not JSON, the value
    may still be acceptable, and the caller must examine it in Python.
    """
    levels = min(max_depth, _MOST_PLAIN_LEVELS)
    scalars = ["string", "number", "boolean", "null"]
    definitions: JsonSchema = {str(levels): {"type": scalars}}
    for level in range(levels):
        inner = {"$ref": f"#/$defs/{level + 1}"}
        kinds = [*scalars, "array", "object"]
        definitions[str(level)] = {"type": kinds, "items": inner, "additionalProperties": inner}
    return _compile({"$ref": "#/$defs/0", "$defs": definitions}).is_valid


def _messages(fault: _Fault, shape: Shape, form: str) -> Iterator[tuple[JsonPath, str]]:
    path, keyword, bound, value = fault
    if keyword == "required":
        yield (*path, bound), f"missing; expected {shape.child(bound).describe()}"
    elif keyword in ("additionalProperties", "unevaluatedProperties"):
        yield from (((*path, key), unknown_key(key, shape, value)) for key in bound)
    elif keyword in ("type", "enum", "const"):
        hint = suggest_choice(value, shape)
        yield path, form.format(shape.describe(), show_value(value, shape)) + hint
    else:
        if keyword in ("custom", _PYTHON_PATTERN):
            keyword, bound = "pattern", shape.alternatives[0].get("pattern")
        if isinstance(bound, str | int | float):
            keyword += f" {show_value(bound, Shape.of({}))}"
        yield path, f"should meet {keyword}, got {show_value(value, shape)}"


def unknown_key(key: str, shape: Shape, given: object) -> str:
    """Say that an object has no such key, and what may have been meant."""
    present = given if isinstance(given, Mapping) else {}
    unused = [name for name in shape.properties if name not in present]
    suggestion = did_you_mean(key, unused)
    if suggestion:
        return f"unknown key{suggestion}"
    if shape.properties:
        return f"unknown key; the keys are {join([*shape.properties], 'and')}"
    return "unknown key; no keys are accepted here" if "object" in shape.kinds else "unknown key"


def suggest_choice(value: object, shape: Shape) -> str:
    """Return a sentence ending that suggests the choice nearest to a string, or nothing."""
    if not isinstance(value, str):
        return ""
    return did_you_mean(value, (choice for choice in shape.choices if isinstance(choice, str)))


def show_value(value: object, shape: Shape) -> str:
    """Quote a value briefly, as JSON, with the secrets in it left out."""
    text = "".join(_fragments(value, shape, [_LONGEST_VALUE]))
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _fragments(value: Any, shape: Shape, budget: list[int]) -> Iterator[str]:
    budget[0] -= 1
    if shape.is_secret or (not shape.admits_kind_of(value) and shape.holds_secret):
        yield "…"
    elif isinstance(value, dict | list):
        is_object = isinstance(value, dict)
        yield "{" if is_object else "["
        for count, key in enumerate(value if is_object else range(len(value))):
            if budget[0] < 0:
                break
            if count:
                yield ", "
            if is_object:
                yield f"{_scalar(key)}: "
            yield from _fragments(value[key], shape.child(str(key) if is_object else key), budget)
        yield "}" if is_object else "]"
    else:
        yield _scalar(value)


def _scalar(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(value[: _LONGEST_VALUE + 1], ensure_ascii=False)
    if kind_of(value) is None:
        return f"a Python {type(value).__name__}"
    if isinstance(value, int) and value.bit_length() > 4 * _LONGEST_VALUE:
        return "a very large integer"
    if isinstance(value, float) and repr(value)[-1].isdigit():  # Not `nan` or `inf`.
        return repr(value)
    return json.dumps(value)
