"""The commands that change a session's settings. Each acts as the flag of its name would."""

from typing import Any

from aifn.console.failures import Failure
from aifn.console.items import text_pairs, typed_pairs
from aifn.functions.json import text as json_text
from aifn.functions.results.projector import any_to_json
from aifn.functions.wording import suggest_or_list
from aifn.host.settings import Settings
from aifn.host.strategies import HOOKS_BY_KIND
from aifn.repl.session import Session


class MisuseError(Exception):
    """A command was not given the words that it takes."""


def use(session: Session, words: list[str]) -> None:
    """Use a binder, arg-marshaller or result-marshaller. -NAME drops a binder."""
    if words:
        if len(words) != 2:
            raise MisuseError
        kind, name = words
        if kind not in HOOKS_BY_KIND:
            hint = suggest_or_list(kind, list(HOOKS_BY_KIND))
            raise Failure("usage", f"{kind!r} is not a kind of strategy{hint}")
        value = _binders(session, name) if kind == "binder" else name
        _configure(session, **{kind.replace("-", "_"): value})
    session.console.terminal.note(strategies(session.project.workspace.settings))


def _binders(session: Session, word: str) -> list[str]:
    named = dict.fromkeys(session.project.flags.get("binder", ()))
    return list(_without(word[1:], named) if word.startswith("-") else {word: None} | named)


def strategies(settings: Settings) -> str:
    """Name the strategies that are in force."""
    parts = []
    if settings.profile:
        parts.append(f"profile {settings.profile}")
    if settings.binders:
        parts.append(f"binder {', '.join(settings.binders)}")
    parts.append(f"arguments {settings.arg_marshaller or 'json'}")
    parts.append(f"results {settings.result_marshaller or 'json'}")
    return "  ·  ".join(parts)


def bind(session: Session, words: list[str]) -> None:
    """Hide a parameter, and give it this value. -NAME undoes that."""
    _set_pairs(session, "bind", words)


def provide(session: Session, words: list[str]) -> None:
    """Inject an object, or a factory's result, into the parameter with this name or type."""
    _set_pairs(session, "provide", words)


def context(session: Session, words: list[str]) -> None:
    """Set a trusted value for the parameters marked FromContext. -KEY removes it."""
    _set_pairs(session, "context", words)


def message(session: Session, text: str) -> None:
    """Add a chat message that tools can read with current_context(). - clears them all."""
    turns = session.project.flags.get("message", [])
    if text := text.strip():
        _configure(session, message=[] if text == "-" else [*turns, text])
    else:
        session.console.terminal.note("\n".join(turns) or "no messages")


def option(session: Session, words: list[str]) -> None:
    """Set a chat option that tools can read with current_context(). -KEY removes it."""
    _set_pairs(session, "option", words)


def profile(session: Session, words: list[str]) -> None:
    """Switch to a profile in pyproject.toml. - goes back to the default."""
    if len(words) > 1:
        raise MisuseError
    if words:
        _configure(session, profile=None if words[0] == "-" else words[0])
    name = session.project.workspace.settings.profile
    session.console.terminal.note(f"profile {name}" if name else "no profile")


def _set_pairs(session: Session, setting: str, words: list[str]) -> None:
    flags = session.project.flags
    changed = {name: dict(flags.get(name, {})) for name in ("bind", "provide", setting)}
    for word in words:
        key, equals, value = word.partition("=")
        if equals and key and setting == "option":
            changed[setting] |= typed_pairs({key: value})
        elif equals and key and setting == "context":
            changed[setting] |= text_pairs({key: value})
        elif equals and key and not key.endswith(":"):
            for rival in ("bind", "provide"):
                changed[rival].pop(key, None)
            changed[setting][key] = value
        elif word.startswith("-"):
            changed[setting] = _without(word[1:], changed[setting])
        else:
            raise MisuseError
    if words:
        _configure(session, **changed)
    else:
        _show_pairs(session, setting)


def _show_pairs(session: Session, setting: str) -> None:
    settings = session.project.workspace.settings
    overrides = settings.overridden_by(setting)
    pairs = {"context": settings.context, "option": settings.options}.get(setting, overrides)
    masked = session.console.secrets.masked
    lines = [f"{k} = {json_text.dumps(masked(any_to_json(v), k))}" for k, v in pairs.items()]
    session.console.terminal.note("\n".join(lines) or "nothing is set")


def _without(name: str, named: dict[str, Any]) -> dict[str, Any]:
    if name not in named:
        raise Failure("usage", f"{name} was not set by a flag or in this session")
    return {key: value for key, value in named.items() if key != name}


def _configure(session: Session, **changes: Any) -> None:
    session.on_tool_thread(lambda: session.project.configure({**session.project.flags, **changes}))
