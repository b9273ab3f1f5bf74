"""The hook. This module is imported at every start, and its libraries only for a case's keys."""

import contextlib
import datetime
from collections.abc import Iterator

import aifn


@aifn.hookimpl
def aifn_case_context(case: "aifn.CaseContext") -> contextlib.AbstractContextManager[None] | None:
    now, http = case.keys.pop("now", None), case.keys.pop("http", None)
    if now is None and http is None:
        return None
    for target in (name for name, each in case.functions.items() if each.is_remote):
        key = "http" if now is None else "now"
        raise aifn.AifnError(f"`{key}` cannot reach {target}, which runs in another process")
    return _outside_world(case, now, http)


@contextlib.contextmanager
def _outside_world(case: "aifn.CaseContext", now: str | None, http: str | None) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if http is not None:
            from aifn_replay.cassettes import playing

            stack.enter_context(playing(case.file.parent / http.replace("\\", "/"), case))
        if now is not None:
            import time_machine

            # Given a number, it leaves the process's time zone alone.
            stack.enter_context(time_machine.travel(_moment(now).timestamp(), tick=False))
        yield


def _moment(text: str) -> datetime.datetime:
    try:
        return datetime.datetime.fromisoformat(text)
    except ValueError:
        raise aifn.AifnError(
            f"`now` takes a time such as 2031-03-09T10:00:00Z, not {text!r}"
        ) from None
