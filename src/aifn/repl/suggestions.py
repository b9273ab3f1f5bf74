"""What could be typed at the end of some text. No terminal is involved."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from aifn.common.errors import ArgumentError
from aifn.common.wording import JsonPath, format_path
from aifn.console.items import EVERY, split_path
from aifn.host.strategies import HOOKS_BY_KIND
from aifn.repl.commands import COMMANDS, command_of
from aifn.repl.parsing import START_OF_PATH, STRING, Word, split_name, split_words
from aifn.schema.shape import Shape
from aifn.testing.matching.comparison import opened

_TOKEN = re.compile(rf'(?P<string>{STRING})|[{{}}\[\]:,]|(?P<unfinished>".*+|[^\s{{}}\[\]:,"]++)')


class Cursor(NamedTuple):
    """The position at the end of unfinished JSON, and what is expected there."""

    path: JsonPath
    expects: Literal["key", "value", "punctuation"]
    typed: str
    """As much of that key or value as there is."""
    members: dict[str, Any]
    """The keys that the innermost object has so far, with their values where those are text."""


@dataclass
class _Container:
    step: str | int | None
    """An array's index, or an object's key once it has been read."""
    members: dict[str, Any] = field(default_factory=dict)


def cursor_in(text: str) -> Cursor:
    """Read JSON as far as it goes."""
    stack: list[_Container] = []
    typed = previous = ""
    for token in _TOKEN.finditer(text):
        if token["unfinished"] and token.end() == len(text):
            typed = token[0]
        else:
            previous = token[0]
            _advance(stack, previous)
    path = tuple(each.step for each in stack if each.step is not None)
    members = stack[-1].members if stack else {}
    if previous not in ("", "{", "[", ",", ":"):
        return Cursor(path, "punctuation", typed, members)
    return Cursor(path, "key" if stack and stack[-1].step is None else "value", typed, members)


def _advance(stack: list[_Container], token: str) -> None:
    if token in ("{", "["):
        stack.append(_Container(None if token == "{" else 0))
        return
    if not stack:
        return
    step = stack[-1].step
    if token in ("}", "]"):
        stack.pop()
    elif token == ",":
        stack[-1].step = step + 1 if isinstance(step, int) else None
    elif token.startswith('"') and not isinstance(step, int):
        text = json.loads(token)
        if step is None:  # The text is a key.
            stack[-1].step = text
            stack[-1].members[text] = None
        else:
            stack[-1].members[step] = text


class Suggestion(NamedTuple):
    """Text to put in place of the last few characters."""

    text: str
    replaces: int
    note: str = ""


class CompletionSource(Protocol):
    """What a session can tell about itself."""

    def tool_names(self) -> Iterable[str]: ...
    def shape_of(self, tool: str | None) -> Shape | None:
        """Return the shape of a tool's arguments, or with `None` of the last call's."""

    def words_for(self, command: str, earlier: list[str]) -> Iterable[str]: ...
    def look_up(self, reference: str) -> Any: ...


def suggest(text: str, source: CompletionSource) -> Iterator[Suggestion]:
    """Yield the ways to go on. Text that makes no sense has none."""
    try:
        yield from _suggest(text, source)
    except (ArgumentError, ValueError):
        return


def _suggest(text: str, source: CompletionSource) -> Iterator[Suggestion]:
    name, rest = split_name(text)
    if not rest:
        return _first_word(name, source)
    words = list(split_words(rest))
    if not words or words[-1].end < len(rest):
        words.append(Word("", "", "plain", len(rest)))
    command = command_of(text)
    if command and command.name != ":again":
        return _command_word(command.name, [w.lead + w.value for w in words], source)
    shape = source.shape_of(None if command else name)
    return _argument(words[-1], words[:-1], shape, source) if shape else iter(())


def _starting(typed: str, offers: Iterable[tuple[str, str]]) -> Iterator[Suggestion]:
    folded = typed.casefold()
    for text, note in offers:
        if text.casefold().startswith(folded) and text != typed:
            yield Suggestion(text, len(typed), note)


def _first_word(typed: str, source: CompletionSource) -> Iterator[Suggestion]:
    if typed.startswith(":"):
        return _starting(typed, ((each.name, each.summary) for each in COMMANDS.values()))
    if START_OF_PATH.match(typed):
        return _reference(typed, source)
    return _starting(typed, ((name, "") for name in source.tool_names()))


def _command_word(command: str, words: list[str], source: CompletionSource) -> Iterator[Suggestion]:
    *earlier, typed = words
    offers = HOOKS_BY_KIND if (command, earlier) == (":use", []) else ()
    yield from _starting(typed, ((w, "") for w in offers or source.words_for(command, earlier)))
    if command in (":load", ":save"):
        yield from _files(typed, ".py" if command == ":load" else ".aifn.yaml")


def _argument(
    word: Word, earlier: list[Word], shape: Shape, source: CompletionSource
) -> Iterator[Suggestion]:
    if word.lead.endswith("@"):
        return _files(word.value) if word.form == "plain" else iter(())
    if START_OF_PATH.match(word.value):
        return _reference(word.value, source)
    given = _given(earlier)
    if not word.lead and word.form == "plain":
        return _keys(word.value, shape, given)
    place = _at(shape, split_path(word.lead)[0], given)
    if word.form == "json":
        return _in_json(word.value, place)
    return _starting(word.value, ((_as_word(value), "") for value in values_of(place)))


def values_of(shape: Shape) -> list[Any]:
    """List the values that can be named."""
    return [*shape.choices, *([True, False] if shape.is_open_to("boolean") else [])]


def _as_word(value: object) -> str:
    is_bare = isinstance(value, str) and re.fullmatch(r"""[^\s"'@_\[{]\S*""", value)
    return str(value) if is_bare else json.dumps(value, ensure_ascii=False)


def _given(words: list[Word]) -> dict[JsonPath, Any]:
    given: dict[JsonPath, Any] = {split_path(w.lead)[0]: w.value for w in words if "=" in w.lead}
    for word in (word for word in words if word.form == "json" and not word.lead):
        given |= {(key,): value for key, value in cursor_in(word.value[:-1]).members.items()}
    return {path: value for path, value in given.items() if path}


def _at(shape: Shape, path: JsonPath, given: dict[JsonPath, Any]) -> Shape:
    """Follow a path, choosing among the members of unions by the tags that have been given."""
    for depth in range(len(path) + 1):
        members = {str(p[-1]): value for p, value in given.items() if p[:-1] == path[:depth]}
        shape = _tagged(shape, members)
        if depth < len(path):
            shape = shape.child(0 if path[depth] == EVERY else path[depth])
    return shape


def _tagged(shape: Shape, members: dict[str, Any]) -> Shape:
    has_tag = any(key in shape.properties and shape.child(key).choices for key in members)
    return shape.narrowed_to(members) if has_tag else shape


def _keys(typed: str, shape: Shape, given: dict[JsonPath, Any]) -> Iterator[Suggestion]:
    parent, _, start = typed.rpartition(".")
    path = split_path(parent)[0] if parent else ()
    holder = _at(shape, path, given)
    for key in holder.properties:
        if (*path, key) not in given and key.casefold().startswith(start.casefold()):
            steps = _with_first_step(holder.child(key), (*path, key), given)
            yield Suggestion(steps, len(typed), note_on(holder, key))


def _with_first_step(shape: Shape, path: JsonPath, given: dict[JsonPath, Any]) -> str:
    """Write a key with what comes next: `=`, or the way into an object or a list of them."""
    if shape.properties:
        return f"{format_path(path)}."
    if "array" in shape.kinds and shape.child(0).properties:
        steps = (other[len(path)] for other in given if other[:-2] == path)
        index = max([0, *(step for step in steps if isinstance(step, int))])
        return f"{format_path((*path, index))}."
    is_list = shape.kinds - {"null"} == {"array"}
    return format_path(path) + ("[]=" if is_list else "=")


def note_on(holder: Shape, key: str) -> str:
    """Return a key's description, or failing that its type."""
    node = holder.properties[key]
    text = node.get("description", "") if isinstance(node, dict) else ""
    return " ".join(text.split()) or holder.child(key).describe()


def _in_json(text: str, shape: Shape) -> Iterator[Suggestion]:
    cursor = cursor_in(text)
    place = _tagged(shape.at(cursor.path), cursor.members)
    if cursor.expects == "key":
        keys = (key for key in place.properties if key not in cursor.members)
        offers = [(f"{json.dumps(key, ensure_ascii=False)}: ", note_on(place, key)) for key in keys]
    elif cursor.expects == "value":
        offers = [(json.dumps(value, ensure_ascii=False), "") for value in values_of(place)]
    else:
        return iter(())
    return _starting(cursor.typed, offers)


def _reference(typed: str, source: CompletionSource) -> Iterator[Suggestion]:
    parent = typed.rpartition(".")[0] or "_"
    value = opened(source.look_up(parent))
    keys = value if isinstance(value, dict) else ()
    return _starting(typed, ((format_path((key,), parent), "") for key in keys))


def _files(typed: str, suffix: str = "") -> Iterator[Suggestion]:
    folder, slash, start = typed.rpartition("/")
    try:
        paths = sorted(Path(folder + slash).expanduser().iterdir())
    except (OSError, RuntimeError):
        return
    for path in paths:
        is_hidden = path.name.startswith((".", "__")) and not start
        if path.name.startswith(start) and not is_hidden:
            if path.is_dir():
                yield Suggestion(f"{path.name}/", len(start))
            elif path.name.endswith(suffix) and " " in path.name:
                yield Suggestion(f'"{folder}{slash}{path.name}"', len(typed))
            elif path.name.endswith(suffix) and path.name != start:
                yield Suggestion(path.name, len(start))
