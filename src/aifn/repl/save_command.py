"""Saving the session's latest calls as a case."""

from pathlib import Path

from aifn.console.failures import Failure
from aifn.functions.wording import counted, join
from aifn.host.settings import Settings
from aifn.repl.configuring import MisuseError
from aifn.repl.session import Session


def save(session: Session, words: list[str]) -> None:
    """Save the last call as a test case, or the last COUNT calls as the steps of one."""
    from aifn.testing.cases.saving import Saver

    if not words:
        raise MisuseError
    file, *rest = words
    count = int(rest.pop(0)) if rest and rest[0].isdecimal() and len(rest[0]) < 5 else 1
    if not 0 < count <= len(session.made):
        available = counted(len(session.made), "call")
        raise Failure("usage", f"{available} can be saved; calls before a reset of state cannot")
    outcomes, settings = zip(*[*session.made][-count:], strict=True)
    for outcome in outcomes:
        if not outcome.can_be_saved:
            raise Failure("usage", f"a call that ended this way cannot be saved: {outcome.failure}")
    if any(_in_force(each) != _in_force(settings[-1]) for each in settings):
        raise Failure("usage", "the steps of a case share their settings, and these calls do not")
    saver = Saver(session.console, Path(file))
    session.on_tool_thread(
        lambda: saver.save([*outcomes], settings[-1], " ".join(rest), session.timeout)
    )
    earlier = [outcome for outcome, _ in session.made][:-count]
    used = [source.outcome for outcome in outcomes for source in outcome.sources.values()]
    needed = [o for o in earlier if o in used or not (o.function.read_only or o.is_refused)]
    if needed:
        names = join([*dict.fromkeys(each.function.name for each in needed)], "and")
        hint = f":save {file} {len(session.made) - earlier.index(needed[0])} keeps them as steps"
        told = f"a case starts with new state, and this one leaves out earlier calls of {names}"
        session.console.terminal.tell(f"{told}; {hint}", "note")


def _in_force(settings: Settings) -> object:
    return vars(settings) | {"overrides": [vars(each) for each in settings.overrides]}
