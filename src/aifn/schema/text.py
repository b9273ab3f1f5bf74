"""Reading and writing JSON text, within size limits and without losing a digit."""

import functools
import json
import re
import sys
from dataclasses import dataclass
from typing import Any, Self

import orjson
import pydantic_core

from aifn.common.errors import ArgumentError
from aifn.common.wording import likely_slip

_STRING_OR_BRACE = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+")(\s*+:)?|[{}]')
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789.E", b"0000000000e")
_LONG_NUMBER = b"0" * 17
_TRAILING_ZERO = re.compile(rb"\.\d*0\s*[,}\]]")
_EXPONENT = re.compile(rb"0e[-+]?0+\s*[,}\]]")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Size limits. Arguments or a result that exceed one are refused."""

    max_bytes: int = 64 * 1024 * 1024
    """The size of the arguments, and of the result, as JSON text."""
    max_depth: int = 128
    """Levels of arrays and objects, in the arguments and in the result."""
    max_items: int = 1_000_000
    """How many items a tool that is a generator may yield."""

    @property
    def size_limit(self) -> str:
        """`max_bytes` in words, for a message."""
        mebibytes, rest = divmod(self.max_bytes, 1024 * 1024)
        size = f"{self.max_bytes} bytes" if rest else f"{mebibytes} MiB"
        return f"the limit of {size} (max_bytes)"


class WrittenFloat(float):
    """A float that remembers how it was written, for `19.90` and for digits that no float holds.

    Marshallers and validators see an ordinary float, and its `repr` gives a `Decimal` or an `int`
    the number that was meant.
    """

    __slots__ = ("_text",)
    _text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number._text = text
        return number

    def __repr__(self) -> str:
        return self._text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._text,)


_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    WrittenFloat: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_SCALARS = frozenset(_KINDS.keys() - {list, dict})


def kind_of(value: object) -> str | None:
    """Name a value's JSON type, or give `None` for any other Python object."""
    return _KINDS.get(type(value))


def read_float(text: str) -> float:
    """Read a number with a fraction or an exponent, keeping its text if a float would not."""
    number = float(text)
    return number if repr(number) == text else WrittenFloat(text)


_DECODER = json.JSONDecoder(parse_float=read_float)


def decode(data: bytes) -> str:
    """Decode a file that is UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        raise ArgumentError(
            f"{_locate(before, len(before))}: cannot decode byte "
            f"0x{error.object[error.start]:02x} as {error.encoding.upper()}; save the file as UTF-8"
        ) from None


def parse(text: str, *, refuse_duplicates: bool = False) -> Any:
    """Parse JSON text, or raise an `ArgumentError` that says where it is wrong.

    Numbers keep every digit. NaN and Infinity are accepted here, so that validation can refuse them
    with their path.
    """
    try:
        if not refuse_duplicates:
            return _DECODER.decode(text)
        hook = functools.partial(_distinct_members, text)
        return json.loads(text, parse_float=read_float, object_pairs_hook=hook)
    except json.JSONDecodeError as error:
        raise ArgumentError(_explain_syntax(error)) from None
    except RecursionError:
        raise ArgumentError("arrays and objects are nested too deeply to read") from None
    except ValueError:
        raise ArgumentError(
            f"an integer has more than {sys.get_int_max_str_digits()} digits, Python's limit "
            "(PYTHONINTMAXSTRDIGITS)"
        ) from None


def _distinct_members(text: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ArgumentError(_describe_duplicate_key(text))
    return members


def _locate(text: str, position: int) -> str:
    """Return a position in text as its line and column."""
    line = text.count("\n", 0, position) + 1
    column = position - text.rfind("\n", 0, position)
    return f"line {line}, column {column}"


def _explain_syntax(error: json.JSONDecodeError) -> str:
    """Describe a syntax error, and name the mistake if it is a common one."""
    text, position = error.doc, error.pos
    before, rest = text[:position].rstrip(), text[position:]
    if before.endswith(",") and rest.startswith(("}", "]")):
        position, rest = len(before) - 1, f",{rest}"
    fault = _common_mistake(rest)
    if fault is None:
        fault = error.msg[0].lower() + error.msg[1:].removesuffix(" at")
        fault += likely_slip(text, error.lineno)
    return f"{_locate(text, position)}: invalid JSON: {fault}"


def _common_mistake(rest: str) -> str | None:
    if not rest:
        return "the text ends before the value does"
    if re.match(r",\s*+[}\]]", rest):
        return "a trailing comma; remove it"
    if rest.startswith(("//", "/*", "#")):
        return "a comment; JSON has none"
    if rest.startswith("```"):
        return "a Markdown code fence; remove it"
    if rest[0] in "'\u2018\u2019":
        return 'single quotes; JSON needs double ones (")'
    if rest[0] in "\u201c\u201d":
        return 'curly quotes; JSON needs straight ones (")'
    if rest[0] in "\u00a0\u200b\ufeff":
        return f"an invisible character, U+{ord(rest[0]):04X}; delete it"
    for python, word in _PYTHON_WORDS.items():
        if rest.startswith(python):
            return f"Python's {python}; JSON spells it {word}"
    return None


def _describe_duplicate_key(text: str) -> str:
    """Describe the first repeated key. The parser that noticed one does not say where it was."""
    open_objects: list[set[str]] = []
    for token in _STRING_OR_BRACE.finditer(text):
        if token[0] == "{":
            open_objects.append(set())
        elif token[0] == "}":
            open_objects.pop()
        elif token[2]:
            key = json.loads(token[1])
            if key in open_objects[-1]:
                return f"{_locate(text, token.start())}: duplicate key {token[1]}; keep one"
            open_objects[-1].add(key)
    raise AssertionError("no key is repeated")


def parse_arguments(
    text: str | bytes, limits: Limits, *, refuse_duplicates: bool = False
) -> dict[str, Any]:
    """Read a JSON object of arguments. Blank text means none."""
    check_size(text, limits)
    if not isinstance(text, str):
        text = decode(text)
    if not text or text.isspace():
        return {}
    arguments = parse(text, refuse_duplicates=refuse_duplicates)
    if not isinstance(arguments, dict):
        raise ArgumentError(
            'the arguments must be a JSON object, {"name": value}, '
            f"not a top-level {kind_of(arguments)}"
        )
    if text.count("[") + text.count("{") > limits.max_depth:
        check_depth(arguments, limits)
    return arguments


def rounds_a_number(text: str | bytes, *, has_decimals: bool) -> bool:
    """Return whether reading this JSON into plain floats could lose something.

    A float's `repr` gives back up to 15 digits. A `Decimal` also tells `19.90` from `19.9`.
    """
    data = text.encode() if isinstance(text, str) else text
    digits = data.translate(_DIGITS_AS_ZERO)
    if digits.rfind(_LONG_NUMBER) >= 0:  # A search from the end skips further.
        return True
    if digits.rfind(b"0e") >= 0 and _EXPONENT.search(digits):
        return True
    return has_decimals and _TRAILING_ZERO.search(data) is not None


def check_size(text: str | bytes, limits: Limits) -> None:
    """Refuse text past the size limit."""
    size = len(text)
    if isinstance(text, str) and size <= limits.max_bytes < 4 * size and not text.isascii():
        size = len(text.encode(errors="replace"))
    if size > limits.max_bytes:
        raise ArgumentError(f"the arguments are larger than {limits.size_limit}")


def check_depth(arguments: dict[str, Any], limits: Limits) -> None:
    """Refuse arguments past the nesting limit. Their own object is the first level."""
    pending: list[tuple[Any, int]] = [(arguments, 1)]
    while pending:
        container, depth = pending.pop()
        if depth > limits.max_depth:
            raise ArgumentError(
                f"the arguments are nested deeper than the limit of {limits.max_depth} levels "
                "(max_depth)"
            )
        for item in container.values() if isinstance(container, dict) else container:
            if type(item) not in _SCALARS and isinstance(item, (dict, list, tuple)):
                pending.append((item, depth + 1))


def dumps_as_written(value: object, indent: str | None = None) -> str:
    """Write arguments back as text, with a space after each comma and colon."""
    return _dumps_slowly(value, indent, " ")


def _dumps_slowly(value: object, indent: str | None, space: str, margin: str = "\n") -> str:
    if not isinstance(value, dict | list | tuple):
        return dumps(value)
    inner = "" if indent is None else margin + indent
    if isinstance(value, dict):
        parts = [
            f"{dumps(str(k))}:{space}{_dumps_slowly(v, indent, space, inner)}"
            for k, v in value.items()
        ]
    else:
        parts = [_dumps_slowly(item, indent, space, inner) for item in value]
    is_flat = indent is None or not parts
    body = f",{space}".join(parts) if is_flat else inner + f",{inner}".join(parts) + margin
    return f"{{{body}}}" if isinstance(value, dict) else f"[{body}]"


def dumps(value: object, *, indent: int | None = None) -> str:
    """Write a JSON value as text. Any `indent` is two spaces."""
    return encode(value, indent).decode()


def encode(value: object, indent: int | None = None) -> bytes:
    """Write a JSON value as UTF-8. A number that was parsed from text keeps its spelling."""
    try:
        return orjson.dumps(value, _serializable, orjson.OPT_INDENT_2 if indent else 0)
    except TypeError:  # An integer of over 64 bits, half a surrogate pair, or very deep nesting.
        if isinstance(value, dict | list | tuple):
            text = dumps_as_written(value, "  ") if indent else _dumps_slowly(value, None, "")
            return text.encode()
        if isinstance(value, str):
            return json.dumps(value).encode()
        return pydantic_core.to_json(value)


def _serializable(value: object) -> object:
    if type(value) is WrittenFloat:
        return orjson.Fragment(repr(value))
    return pydantic_core.to_jsonable_python(value)
