"""Asking for the required arguments of a tool that was named alone."""

from collections.abc import Iterator
from typing import Any

from aifn.console.items import apply_items
from aifn.console.preview import converted_arguments
from aifn.functions.base import AIFunction
from aifn.functions.declaration import shape_of
from aifn.functions.errors import ArgumentError, Problem
from aifn.functions.json import text as json_text
from aifn.functions.json.shape import Shape
from aifn.functions.wording import Path, format_path, is_within
from aifn.repl.arguments import as_item
from aifn.repl.screen import Screen
from aifn.repl.session import Session
from aifn.repl.suggestions import note_on, values_of
from aifn.repl.words import Word

_DEEPEST = 4


def ask_for_arguments(function: AIFunction, session: Session, screen: Screen) -> dict[str, Any]:
    """Ask for each in turn, and again until its answer would be taken."""
    arguments: dict[str, Any] = {}
    is_secret_name = session.console.secrets.names.is_secret_name
    for path, holder in _questions(shape_of(function), ()):
        key, shape = format_path(path), holder.child(path[-1])
        screen.note(". ".join(dict.fromkeys([shape.describe(), note_on(holder, str(path[-1]))])))
        choices = [v if isinstance(v, str) else json_text.dumps(v) for v in values_of(shape)]
        while True:
            answer = screen.ask(
                f"{key}: ", choices, is_secret=shape.is_secret or is_secret_name(key)
            )
            if not (problems := _try_answer(key, answer, arguments, function, session)):
                break
            screen.tell("\n".join(map(str, problems)), "error")
    return arguments


def _questions(shape: Shape, path: Path) -> Iterator[tuple[Path, Shape]]:
    """Yield each required key with the object that it is in. An object is asked for in parts."""
    for key in _required(shape):
        child = shape.child(key)
        if _required(child) and len(path) < _DEEPEST:
            yield from _questions(child, (*path, key))
        else:
            yield (*path, key), shape


def _required(shape: Shape) -> list[str]:
    keys = shape.alternatives[0].get("required", ()) if len(shape.alternatives) == 1 else ()
    return [key for key in keys if key in shape.properties]


def _try_answer(
    key: str, answer: str, arguments: dict[str, Any], function: AIFunction, session: Session
) -> list[Problem]:
    def check() -> None:
        item = as_item(Word(f"{key}=", answer, "plain", 0), session.results)
        with session.console.at_home():
            apply_items(arguments, [item], shape_of(function), function.limits)
        try:
            converted_arguments(function, arguments)
        except ArgumentError as error:
            own = [p for p in error.problems if is_within(p.path, key)]
            raise ArgumentError(own) from None

    try:
        session.on_tool_thread(check)
    except ArgumentError as error:
        return error.problems
    return []
