"""Compiling a type into a validator that converts exactly, or refuses.

Neither of pydantic's modes will do. Lax mode reads `true` as 1 and 20310309 as a day in 1970, and
strict mode refuses the JSON form of a date. So each node becomes two branches: a native one for the
usual form, and a Python fallback that sees only the values that the first declined. Nothing is ever
validated twice, so an author's validator runs once.

pydantic tries every member of a union in full. For `And | Or | Eq`, where members hold the union
again, that doubles the work at each level. So a member first looks at an object's tag and keys
alone. Where that cannot tell the members apart, the number of attempts is limited.
"""

import contextvars
import itertools
from collections.abc import Callable, Mapping, ValuesView
from functools import cache
from typing import Any, NamedTuple

from pydantic import EncodedBytes
from pydantic_core import SchemaValidator

from aifn.common.errors import ArgumentError
from aifn.common.scoped import Scoped
from aifn.functions.arguments import fallbacks
from aifn.functions.arguments.fallbacks import exact_leaf
from aifn.functions.signature.core_schema import (
    ANY,
    FUNCTIONS,
    MAPPINGS,
    RECORDS,
    SEQUENCES,
    CoreSchema,
    around,
    before,
    calling,
    chain,
    children,
    declared_extra,
    field_list,
    field_of,
    fields_of,
    first_of,
    is_authors,
    is_required,
    lookup_paths,
    map_children,
    references,
    split_definitions,
    stand_in_for,
    union_members,
    with_definitions,
    without_default,
    without_validators,
)
from aifn.functions.signature.parameter import EMPTY
from aifn.schema.text import kind_of

BRANCH = "\0member"
"""Starts the part of an error's location that names a member of a union."""
TAG_BEFORE = "\0tagged"
"""Follows the part of an error's location that is the tag of a tagged union."""

_IS_DICT: CoreSchema = {"type": "is-instance", "cls": dict}
_SPARE_ATTEMPTS = 2000
_ATTEMPTS_PER_CONTAINER = 16

_attempts_left: contextvars.ContextVar[list[int]] = contextvars.ContextVar("attempts")


def exact_validator(
    schema: CoreSchema, unknown_keys: str, *, is_probed: bool = False
) -> SchemaValidator:
    """Compile the schema of a function's arguments."""
    root, definitions = split_definitions(schema)
    rewriter = _Rewriter(definitions, "forbid" if unknown_keys == "refuse" else "ignore")
    rewritten = rewriter.rewrite(root, _Rules({}, is_lenient=False, is_probed=is_probed))
    if rewriter.counts_attempts:
        rewritten = around(_with_attempt_limit, rewritten)
    return rewriter.validator(rewritten)


class _Rules(NamedTuple):
    config: CoreSchema
    """The settings of the enclosing class."""
    is_lenient: bool
    """The value comes from an author's validator, and so pydantic's own rules apply to it."""
    is_prepared: bool = False
    """The value is an object in which a validator has marked each member that it changed."""
    is_probed: bool = False
    """The value has passed this type's JSON schema, so it has no NaN and no unknown key."""


class _Rewriter:
    def __init__(self, definitions: dict[str, CoreSchema], extra: str) -> None:
        self.counts_attempts = False
        self._extra = extra
        self._sources = definitions
        self._definitions: dict[str, CoreSchema] = {}

    def validator(self, node: CoreSchema) -> SchemaValidator:
        return SchemaValidator(with_definitions(node, self._definitions))

    def rewrite(self, source: CoreSchema, rules: _Rules) -> CoreSchema:
        # Strictness is the branches' job: pydantic's would refuse the JSON form of a tuple.
        is_kept = rules.is_lenient and source["type"] in ("int", "bool", "str")
        node = {k: v for k, v in source.items() if k != "ref" and (is_kept or k != "strict")}
        if "pydantic_js_annotation_functions" in node.get("metadata", ()):  # `WithJsonSchema`.
            rules = rules._replace(is_probed=False)
        match node["type"]:
            case "model" | "dataclass" | "typed-dict":
                return self._record(node, rules)
            case "any" if rules.is_probed:
                return node
            case "definition-ref":
                return self._reference(node["schema_ref"], rules)
            case "generator":  # Read in full, so that a bad item is refused before the tool runs.
                return self.rewrite(node | {"type": "list"}, rules)
            case "lax-or-strict":
                return self.rewrite(node["strict_schema"], rules)
            case "json-or-python":
                return self._json_or_python(node, rules)
            case "json":
                inner = self.rewrite(node.get("schema", ANY), rules._replace(is_probed=False))
                return before(fallbacks.json_in_text, inner)
            case "union" | "tagged-union":
                return self._union(node, rules)
            case _:
                return self._other(node, rules)

    def _other(self, node: CoreSchema, rules: _Rules) -> CoreSchema:
        kind, function = node["type"], _function_of(node)
        if isinstance(getattr(function, "__self__", None), EncodedBytes):  # It decodes by itself.
            return node
        inner = rules
        if _prepares_input(node) and _leads_to_fields(node):
            node, inner = _marking_changes(node), rules._replace(is_prepared=True, is_probed=False)
        elif _prepares_input(node):
            inner = rules._replace(is_lenient=True, is_probed=False)
        # The parts of a bare `list` or `dict` are spelt out as `Any`, which must not take NaN.
        if kind in MAPPINGS:
            return self._mapping({"values_schema": ANY} | node, rules)
        if kind in SEQUENCES:
            node = {"items_schema": ANY} | node
        node = map_children(node, lambda child: self.rewrite(child, inner))
        if kind == "named-tuple":
            return _keeping_instances(node, node["cls"])
        if kind == "call" and isinstance(node["function"], type):  # The same, in older pydantic.
            return _keeping_instances(node, node["function"])
        return exact_leaf(node, rules.config, is_lenient=rules.is_lenient)

    def _mapping(self, source: CoreSchema, rules: _Rules) -> CoreSchema:
        node = map_children(source, lambda child: self.rewrite(child, rules))
        if source.get("keys_schema", ANY)["type"] not in ("str", "any"):
            keys = around(fallbacks.key, node["keys_schema"])
            node = around(fallbacks.distinct_keys, node | {"keys_schema": keys})
        return chain(_dict_or(fallbacks.as_members), node)

    def _reference(self, ref: str, rules: _Rules) -> CoreSchema:
        name = f"{ref} {rules.is_lenient} {rules.is_probed}"
        if name not in self._definitions:
            self._definitions[name] = ANY  # For a type that holds itself.
            self._definitions[name] = self.rewrite(self._sources[ref], rules._replace(config={}))
        return {"type": "definition-ref", "schema_ref": name}

    def _json_or_python(self, node: CoreSchema, rules: _Rules) -> CoreSchema:
        """Choose by what the value is, since JSON arrives here as Python objects too."""
        sides = [self.rewrite(node[side], rules) for side in ("json_schema", "python_schema")]
        return _either(lambda value: kind_of(value) is None, *sides)

    def _union(self, node: CoreSchema, rules: _Rules) -> CoreSchema:
        if node["type"] == "tagged-union":
            return map_children(node, lambda member: _after_tag(self.rewrite(member, rules)))
        # "2031-03-09" is also a datetime at midnight, but where a date is on offer it is the date.
        members = sorted(union_members(node), key=lambda member: member["type"] != "date")
        outlines = [_outline_of(each, self._sources, self._extra) for each in members]
        has_rivals = sum(map(bool, outlines)) > 1
        choices = []
        for index, (member, outline) in enumerate(zip(members, outlines, strict=True)):
            exact = self.rewrite(member, rules._replace(is_probed=False))
            gated = chain(_outline_check(outline), exact) if outline and has_rivals else exact
            choices.append((gated, f"{BRANCH}{index}"))
        if not _can_multiply(members, outlines, self._sources):
            return node | {"choices": choices}
        self.counts_attempts = True
        return before(_count_attempt, node | {"choices": choices})

    def _record(self, source: CoreSchema, rules: _Rules) -> CoreSchema:
        config = {k: v for k, v in source.get("config", {}).items() if k != "strict"}
        is_probed = rules.is_probed and not source.get("custom_init")
        node = source | {"config": config}
        rules = rules._replace(config=config, is_probed=is_probed)
        if source.get("root_model"):
            node["schema"] = self.rewrite(source["schema"], rules)
        elif source["type"] == "typed-dict":
            fields = self._fields(node, source, rules)
            return fields if rules.is_probed else chain(_dict_or(fallbacks.as_members), fields)
        else:
            node["schema"] = self._inside(source["schema"], source, rules)
        node["cls"] = stand_in_for(source["cls"])
        if node.pop("custom_init", False):
            own_part = cache(lambda: self.validator(node))
            return around(_build_through_init(source["cls"], own_part), node)
        return node if rules.is_probed else chain(_dict_or(self._other_than_dict(source)), node)

    def _inside(self, node: CoreSchema, record: CoreSchema, rules: _Rules) -> CoreSchema:
        """Rewrite a class's list of fields, and the class's own validators around that."""
        if node["type"] not in FUNCTIONS:
            return self._fields(node, record, rules)
        rules = rules._replace(is_prepared=True, is_probed=False)
        inner = self._inside(node["schema"], record, rules)
        return (_marking_changes(node) if _prepares_input(node) else node) | {"schema": inner}

    def _fields(self, node: CoreSchema, record: CoreSchema, rules: _Rules) -> CoreSchema:
        config = rules.config

        def value(schema: CoreSchema) -> CoreSchema:
            if schema["type"] == "default":
                return schema | {"schema": value(schema["schema"])}
            as_sent = self.rewrite(schema, rules._replace(is_prepared=False))
            if not rules.is_prepared:
                return as_sent
            changed = before(_Changed.unwrap, self.rewrite(schema, _Rules(config, is_lenient=True)))
            return _either(lambda each: type(each) is _Changed, as_sent, changed)

        fields = [
            field | {"schema": value(field["schema"])} | _published_alias(name, field, config)
            for name, field in fields_of(record).items()
        ]
        extra = declared_extra(record) or ("ignore" if rules.is_probed else self._extra)
        config["extra_fields_behavior"] = extra
        node = node | {"extra_behavior": extra, "strict": False}
        if node["type"] == "dataclass-args":
            return node | {"fields": fields}
        if extra == "allow":
            node["extras_schema"] = value(node.get("extras_schema", ANY))
        return node | {"fields": dict(zip(fields_of(record), fields, strict=True))}

    def _other_than_dict(self, record: CoreSchema) -> fallbacks.Fallback:
        """Check an instance's fields, since a dataclass takes any value. Convert other objects."""
        checked = {
            name: field["schema"]
            for name, field in ({} if record.get("root_model") else fields_of(record)).items()
            if not _runs_own_code(field["schema"])
        }
        validator = cache(lambda: self._instance_validator(checked))
        reads_objects = record.get("root_model") or field_list(record) is not record["schema"]

        def convert(value: Any) -> Any:
            if not isinstance(value, record["cls"]):
                is_read = reads_objects or record.get("config", {}).get("from_attributes")
                return value if is_read else fallbacks.as_members(value)
            held = {name: getattr(value, name, EMPTY) for name in checked}
            given = {n: v for n, v in held.items() if v is not checked[n].get("default", EMPTY)}
            validator().validate_python({n: v for n, v in given.items() if v is not EMPTY})
            return value

        return convert

    def _instance_validator(self, schemas: dict[str, CoreSchema]) -> SchemaValidator:
        fields = {name: field_of(without_default(schema)) for name, schema in schemas.items()}
        root = {"type": "typed-dict", "fields": fields, "total": False}
        return self.validator(self.rewrite(root, _Rules({}, is_lenient=False)))


class _Changed(NamedTuple):
    """A value that a class's own validator put in the place of what the caller sent."""

    value: Any

    def unwrap(self) -> Any:
        return self.value


def _marking_changes(node: CoreSchema) -> CoreSchema:
    """Wrap a class's validator to mark the values that it changes. The others must be exact."""
    validator = _function_of(node)

    def prepare(value: Any, *rest: Any) -> Any:
        sent = value if isinstance(value, dict) else {}
        plain = {k: v.value if type(v) is _Changed else v for k, v in sent.items()}

        def marked(data: Any) -> Any:
            if not isinstance(data, dict):
                return data
            return {
                k: sent[k] if v is plain.get(k, EMPTY) else _Changed(v) for k, v in data.items()
            }

        own = dict(plain) if sent is value else value
        if node["type"] == "function-before":
            return marked(validator(own, *rest))
        handler, *info = rest
        return validator(own, lambda data, *more: handler(marked(data), *more), *info)

    return node | {"function": node["function"] | {"function": prepare}}


def _build_through_init(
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


def _leads_to_fields(node: CoreSchema) -> bool:
    node = without_validators(node)
    return node["type"] in RECORDS and not (node.get("root_model") or node.get("custom_init"))


def _published_alias(name: str, field: CoreSchema, config: CoreSchema) -> CoreSchema:
    """A schema cannot show an `AliasPath`, and shows the field's name. So that must work too."""
    alias = field.get("validation_alias", name)
    if isinstance(alias, str) or any(isinstance(path, list) and not path[1:] for path in alias):
        return {}
    return {"validation_alias": [*lookup_paths(name, field, config), [name]]}


def _dict_or(fallback: fallbacks.Fallback) -> CoreSchema:
    return first_of(_IS_DICT, calling(fallback))


def _either(test: Callable[[Any], bool], if_not: CoreSchema, if_so: CoreSchema) -> CoreSchema:
    choices = {0: _after_tag(if_not), 1: _after_tag(if_so)}
    return {"type": "tagged-union", "choices": choices, "discriminator": lambda v: int(test(v))}


def _after_tag(member: CoreSchema) -> CoreSchema:
    return {"type": "union", "choices": [(member, TAG_BEFORE)], "auto_collapse": False}


def _keeping_instances(node: CoreSchema, cls: type) -> CoreSchema:
    """Validate a named tuple, but pass on the caller's own instance rather than a copy."""

    def convert(value: Any, validate: Callable[[Any], Any]) -> Any:
        validated = validate(value)
        return value if isinstance(value, cls) else validated

    return around(convert, node)


def _function_of(node: CoreSchema) -> Any:
    return node["function"]["function"] if node["type"] in FUNCTIONS else None


def _prepares_input(node: CoreSchema) -> bool:
    return node["type"] in ("function-before", "function-wrap") and is_authors(_function_of(node))


def _runs_own_code(node: CoreSchema) -> bool:
    """Return whether a validator may have changed the value, so that it need not fit the schema."""
    if node["type"] in (*FUNCTIONS, "json", "definition-ref"):
        return True
    return node["type"] not in ("model", "dataclass") and any(map(_runs_own_code, children(node)))


class _Outline(NamedTuple):
    """What can be seen of a record without validating any of its parts."""

    keys: set[str]
    required: set[str]
    tags: dict[str, CoreSchema]
    """The literal of each field that has one."""
    is_closed: bool

    def excludes(self, other: "_Outline") -> bool:
        """Return whether no object that fits this outline fits the other."""
        shared = self.tags.keys() & other.tags.keys() & self.required
        return (other.is_closed and not self.required <= other.keys) or any(
            all(value not in other.tags[key]["expected"] for value in self.tags[key]["expected"])
            for key in shared
        )


def _outline_of(
    node: CoreSchema, definitions: Mapping[str, CoreSchema], extra: str
) -> _Outline | None:
    """Return a record's outline, unless its author's code or aliases could take other keys."""
    while node["type"] in ("definition-ref", "function-after"):
        node = node.get("schema") or definitions[node["schema_ref"]]
    if node["type"] not in RECORDS or node.get("root_model") or node.get("custom_init"):
        return None
    if node.get("schema", node) is not field_list(node):
        return None
    outline = _Outline(set(), set(), {}, (declared_extra(node) or extra) == "forbid")
    for name, field in fields_of(node).items():
        [(key, *deeper), *others] = lookup_paths(name, field, node.get("config", {}))
        if deeper or others:
            return None
        outline.keys.add(key)
        schema = without_default(field["schema"])
        if is_required(field) and field.get("init", True):
            outline.required.add(key)
        if schema["type"] == "literal":
            outline.tags[key] = schema
    return outline


def _outline_check(outline: _Outline) -> CoreSchema:
    """Make a node that refuses a dictionary which does not fit an outline, and passes all else."""
    tags = {key: exact_leaf(node, {}, is_lenient=False) for key, node in outline.tags.items()}
    fields = {
        key: field_of(tags.get(key, ANY), required=key in outline.required)
        for key in sorted(outline.keys)
    }
    extra = "forbid" if outline.is_closed else "allow"
    shallow = {"type": "typed-dict", "fields": fields, "extra_behavior": extra}
    return first_of({"type": "is-instance", "cls": _NotADict}, shallow)


class _Negating(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return type(instance) is not dict


class _NotADict(metaclass=_Negating):
    """pydantic-core has no negation, so this class stands for one."""


def _can_multiply(
    members: list[CoreSchema],
    outlines: list[_Outline | None],
    definitions: Mapping[str, CoreSchema],
) -> bool:
    """Return whether two recursive members could take the same value, which doubles the work."""
    recursive = [
        (_container_kind(member), outline)
        for member, outline in zip(members, outlines, strict=True)
        if _is_recursive(member, definitions)
    ]
    return any(
        {kind, other_kind} != {"array", "object"}
        and not (one and other and (one.excludes(other) or other.excludes(one)))
        for (kind, one), (other_kind, other) in itertools.combinations(recursive, 2)
    )


def _container_kind(node: CoreSchema) -> str | None:
    return {"list": "array", "dict": "object"}.get(node["type"])


def _is_recursive(node: CoreSchema, definitions: Mapping[str, CoreSchema]) -> bool:
    used = references(node, definitions)
    return any(ref in references(definitions[ref], definitions) for ref in used)


def _with_attempt_limit(arguments: Any, validate: Callable[[Any], Any]) -> Any:
    """Validate, with a number of attempts that suits the size of the arguments."""
    with Scoped(_attempts_left, [_SPARE_ATTEMPTS + _ATTEMPTS_PER_CONTAINER * _size(arguments)]):
        return validate(arguments)


def _size(value: object) -> int:
    parts = value.values() if isinstance(value, dict) else value
    return 1 + sum(map(_size, parts)) if isinstance(parts, ValuesView | list | tuple) else 0


def _count_attempt(value: Any) -> Any:
    """Pass a value on to a union whose members cannot be told apart, while attempts are left."""
    left = _attempts_left.get()
    if isinstance(value, dict | list | tuple):
        left[0] -= 1
    if left[0] < 0:
        raise ArgumentError(
            "the arguments are nested too deeply for this tool: its schema has a recursive union "
            "whose members look alike, so each level doubles the work. Send fewer levels, or give "
            "each member a Literal field that tells it from the others"
        )
    return value
