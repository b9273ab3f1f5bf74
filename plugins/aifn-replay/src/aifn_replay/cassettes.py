"""Replaying and recording a case's HTTP requests. A cassette is the file that holds them."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from vcr import matchers
from vcr.cassette import Cassette
from vcr.record_mode import RecordMode

import aifn
from aifn_replay.credentials import clean_request, clean_response

_MATCHED = ("method", "scheme", "host", "port", "path", "query", "body")
_TO_RECORD = "`aifn test --record` makes real requests and records them"


class _Cassette(Cassette):  # type: ignore[misc]
    """Remembers the requests that it lacked, since the tool may swallow vcrpy's exception."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.misses: list[str] = []

    def find_requests_with_most_matches(self, request: Any) -> Any:
        """vcrpy calls this to word that exception, whichever client made the request."""
        nearest = super().find_requests_with_most_matches(request)
        differing = [name for _, _, failed in nearest[:1] for name, _ in failed]
        why = f" (the nearest has another {' and '.join(differing)})" if differing else ""
        why = why or " again" * bool(nearest)
        self.misses.append(f"{request.method} {self.filter_request(request).uri}{why}")
        return nearest


@contextlib.contextmanager
def playing(path: Path, case: aifn.CaseContext) -> Iterator[None]:
    """Answer requests from a cassette or, under `--record`, make them and keep them there."""
    if not (case.records or path.is_file()):
        raise aifn.AifnError(f"there is no cassette {path}; {_TO_RECORD}")
    with contextlib.ExitStack() as stack:
        cassette = _open(path, case, stack)
        try:
            yield
        finally:
            if cassette.misses:
                requests = ", or ".join(dict.fromkeys(cassette.misses))
                raise aifn.AifnError(f"{path.name} has no answer to {requests}; {_TO_RECORD}")
    if not path.exists():  # That the case makes no request is worth keeping too.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("interactions: []\nversion: 1\n")


def _open(path: Path, case: aifn.CaseContext, stack: contextlib.ExitStack) -> _Cassette:
    manager = _Cassette.use(
        path=str(path),
        record_mode=RecordMode.ALL if case.records else RecordMode.NONE,
        match_on=[getattr(matchers, name) for name in _MATCHED],
        before_record_request=functools.partial(clean_request, mask=case.masked),
        before_record_response=functools.partial(clean_response, mask=case.masked),
    )
    try:
        cassette: _Cassette = stack.enter_context(manager)
    except (yaml.YAMLError, ValueError, LookupError, TypeError):
        raise aifn.AifnError(f"{path} is no cassette; delete it, and record it again") from None
    return cassette
