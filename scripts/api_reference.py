"""Write docs/reference/api.md from the signatures and docstrings of the public names."""

import importlib
import re
from pathlib import Path

import griffe

PAGE = Path(__file__).parent.parent / "docs/reference/api.md"
INTRODUCTION = """\
# API reference

The names that aifn's packages export, with their signatures. [Library](library.md) explains how
they fit together, and [Dialects](dialects.md) lists the schema transforms.
A type that has no entry here, such as `Binder`, is used only in annotations.
This page is made from the code by `nox -s pages`, so change a docstring rather than this file.
"""
MODULES = (
    "aifn",
    "aifn.chat",
    "aifn.dialects",
    "aifn.remote",
    "aifn_frameworks",
    "aifn_strategies",
)
# These have further members that only aifn itself uses, and that may change.
SUPPORTED_MEMBERS = {
    "AIFunction": "underlying limits trusted_parameters invoke invoke_json invoke_sync "
    "as_declaration",
    "AIFunctionDeclaration": "description return_json_schema additional_properties is_remote "
    "read_only requires_approval name json_schema __init__ find",
    "Host": "dialects load function functions offered chat_client conversation aclose",
    "Console": "host as_json cancellation is_stopping run approve calling invoke show write note "
    "warn report conceal read_line functions_to_serve claim_streams",
    "FromContext": "key",
    "FromServices": "service_type",
}
WIDTH = 100


def page():
    loader = griffe.GriffeLoader()
    parts = [INTRODUCTION]
    for package in dict.fromkeys(name.partition(".")[0] for name in MODULES):
        loader.load(package)
    for name in MODULES:
        module = loader.modules_collection[name]
        parts += [f"## {name}\n", prose(module)]
        for member in sorted(importlib.import_module(name).__all__, key=str.lower):
            parts += entry(member, module[member])
    return "\n".join(filter(None, parts))


def entry(name, thing):
    yield f"### {name}\n"
    lines = class_lines(name, thing) if thing.is_class else declaration(name, thing)
    yield "```py\n" + "\n".join(lines) + "\n```\n"
    yield prose(thing)
    if thing.is_class:
        yield "".join(filter(None, map(bullet, members_of(thing))))


def class_lines(name, cls):
    public = {*importlib.import_module("aifn").__all__, "Exception", "NamedTuple", "Protocol"}
    bases = ", ".join(str(base) for base in cls.bases if str(base) in public or "[" in str(base))
    yield f"class {name}({bases}):" if bases else f"class {name}:"
    if not members_of(cls):
        yield "    ..."
    for member in members_of(cls):
        yield from (f"    {line}" for line in declaration(member.name, member, WIDTH - 4))


def members_of(cls):
    if cls.name in SUPPORTED_MEMBERS:
        return [cls[name] for name in SUPPORTED_MEMBERS[cls.name].split()]
    own = dict(cls.members)
    if cls.name == "DelegatingAIFunction":  # Its constructor is that of a private base class.
        own["__init__"] = cls.inherited_members["__init__"].final_target
    members = [each for name, each in own.items() if is_shown(name, each)]
    return sorted(members, key=lambda each: each.is_function)


def is_shown(name, member):
    if name == "__init__":  # A dataclass's has no line, and is told by its fields.
        return member.lineno and [*parameters_of(member)][1:]
    is_public = name[0] != "_" or name == "__call__"
    return is_public and (member.docstring or (member.is_attribute and member.annotation))


def attribute(name, thing):
    init = thing.parent.members.get("__init__")
    is_set_by_init = init and init.lineno and name in init.parameters
    annotation = thing.annotation or (is_set_by_init and init.parameters[name].annotation)
    line = f"{name}: {annotation}" if annotation else name
    if "property" in thing.labels or "init=False" in str(thing.value):
        return f"{line}  # read-only"
    if "default_factory" in str(thing.value):
        return f"{line} = ..."
    has_default = thing.parent.is_module or "class-attribute" in thing.labels
    is_plain = has_default and not is_set_by_init and "field(" not in str(thing.value)
    return f"{line} = {thing.value}" if is_plain and 0 < len(str(thing.value or "")) < 60 else line


def declaration(name, thing, width=WIDTH):
    if not thing.is_function:
        return [attribute(name, thing)]
    marks = [f"@{mark}" for mark in ("classmethod", "staticmethod") if mark in thing.labels]
    head = f"{'async ' if 'async' in thing.labels else ''}def {name}("
    tail = f") -> {thing.returns}" if thing.returns and name != "__init__" else ")"
    parameters = [*parameters_of(thing)]
    if len(line := head + ", ".join(parameters) + tail) <= width:
        return [*marks, line]
    return [*marks, head, *(f"    {each}," for each in parameters), tail]


def parameters_of(function):
    kinds, is_starred = griffe.ParameterKind, False
    shown = [each for each in function.parameters if each.name[0] != "_"]
    for each, following in zip(shown, [*shown[1:], None], strict=False):
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(each.kind, "")
        if each.kind is kinds.keyword_only and not is_starred:
            yield "*"
        is_starred |= bool(stars) or each.kind is kinds.keyword_only
        annotation = f": {each.annotation}" if each.annotation else ""
        default = "" if each.default is None or stars else f" = {each.default}"
        yield f"{stars}{each.name}{annotation}{default}"
        if each.kind is kinds.positional_only and (
            not following or following.kind is not each.kind
        ):
            yield "/"


def prose(thing):
    text = thing.docstring.value if thing.docstring else ""
    # A section such as `Raises:` becomes a list.
    text = re.sub(r"(?m)^    (\*{0,2}\w+):", r"- `\1`:", text)
    return text and re.sub(r"(?m)^(\w+:)\n(?=- )", r"\1\n\n", text) + "\n"


def bullet(member):
    text = prose(member) and f"- `{member.name}`: {prose(member)}"
    return re.sub(r"\n(?=.)", "\n  ", text)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
