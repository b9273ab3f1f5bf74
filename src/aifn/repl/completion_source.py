"""The tools, commands and results that the prompt can complete. An error yields no completions."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from aifn.functions.base import AIFunction
from aifn.functions.declaration import shape_of
from aifn.functions.errors import AifnError
from aifn.functions.json import text as json_text
from aifn.functions.json.shape import Shape
from aifn.host.strategies import HOOKS_BY_KIND, offers_of
from aifn.repl.session import Session

_T = TypeVar("_T")
_MOST_CHOICES_SHOWN = 4


class SessionCompletions:
    """Answers from the tools as they were last loaded. Typing never imports anything."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def _quietly(self, question: Callable[[], _T]) -> _T | None:
        with contextlib.suppress(Exception):
            return self._session.on_tool_thread(question)
        return None

    def tool_names(self) -> Iterable[str]:
        workspace = self._session.project.workspace
        return dict.fromkeys([*workspace.names(), *workspace.tools])

    def function(self, name: str | None) -> AIFunction | None:
        """Give a loaded tool's function, or with `None` that of the last call."""
        workspace = self._session.project.workspace
        try:
            tool = workspace.known_as(self._session.last.name if name is None else name)
        except AifnError:
            return None
        built = tool and (workspace.if_built(tool) or self._quietly(lambda: workspace.built(tool)))
        return built.outcome if built and isinstance(built.outcome, AIFunction) else None

    def shape_of(self, tool: str | None) -> Shape | None:
        function = self.function(tool)
        return shape_of(function) if function else None

    def words_for(self, command: str, earlier: list[str]) -> Iterable[str]:
        host = self._session.project.workspace.host
        match command, earlier:
            case ":schema", []:
                return self.tool_names()
            case ":schema", _:
                return [each.name for each in self._quietly(lambda: host.dialects.all()) or ()]
            case ":load", _:
                return [namespace.name for namespace in host.targets.namespaces()]
            case ":profile", []:
                return host.settings.profiles
            case ":timeout", []:
                return ["off"]
            case ":use", [kind] if kind in HOOKS_BY_KIND:
                offers = self._quietly(lambda: offers_of(host.plugins, HOOKS_BY_KIND[kind]))
                return sorted({offer.name for offer in offers or ()})
        return []

    def look_up(self, reference: str) -> Any:
        return self._session.results.look_up(reference)


def signature(function: AIFunction, width: int) -> str:
    """Write a function's visible parameters on one line, with as many types as fit."""
    shape, required = shape_of(function), function.json_schema.get("required", ())
    names = [key if key in required else f"{key}?" for key in shape.properties]
    room = width - len(f"{function.name}({', '.join(names)})")
    for index, key in enumerate(shape.properties):
        typed = f": {_type(shape.child(key))}"
        if (room := room - len(typed)) >= 0:
            names[index] += typed
    return f"{function.name}({', '.join(names)})"


def _type(shape: Shape) -> str:
    if 0 < len(shape.choices) <= _MOST_CHOICES_SHOWN:
        return "|".join(c if isinstance(c, str) else json_text.dumps(c) for c in shape.choices)
    names = (node.get("format") or node.get("type", "any") for node in shape.alternatives)
    return "|".join(dict.fromkeys(str(name) for name in names if name != "null")) or "null"
