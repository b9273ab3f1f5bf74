"""The hook. This module is imported at every start, and its libraries only for a case's keys."""

import contextlib
from collections.abc import Iterator

import aifn


@aifn.hookimpl
def aifn_case_keys() -> dict[str, str]:
    return {"now": "Fixes the clock.", "http": "The file of recorded HTTP requests to replay."}


@aifn.hookimpl
def aifn_case_context(case: "aifn.CaseContext") -> contextlib.AbstractContextManager[None] | None:
    now, http = case.keys.pop("now", None), case.keys.pop("http", None)
    return None if now is None and http is None else _outside_world(case, now, http)


@contextlib.contextmanager
def _outside_world(case: "aifn.CaseContext", now: str | None, http: str | None) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if http is not None:
            from aifn_replay.network import offline
            from aifn_replay.sessions import playing

            # A module is imported once for all cases, so no case's recording could answer it.
            with offline("importing the tool", "move the request into the tool"):
                _load_tools(case, "http")
            stack.enter_context(playing(case.file.parent / http.replace("\\", "/"), case))
        if now is not None:
            from aifn_replay.clock import set_to

            _load_tools(case, "now")
            stack.enter_context(set_to(now))
        yield


def _load_tools(case: "aifn.CaseContext", key: str) -> None:
    for target, function in case.functions.items():
        if function.is_remote:
            raise aifn.AifnError(f"`{key}` cannot reach {target}, which runs in another process")
