"""Replaying and recording a case's HTTP requests. A cassette is the file that holds them."""

import contextlib
import functools
import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import yaml
from vcr import matchers
from vcr.cassette import Cassette
from vcr.persisters.filesystem import CassetteNotFoundError
from vcr.record_mode import RecordMode
from vcr.serialize import deserialize, serialize

import aifn
from aifn_replay.credentials import clean_request, clean_response

_OWNER = "X-Aifn-Case"
"""The header that says which case recorded a request, since cases may share a cassette."""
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
        why = why or (" again" if nearest else "")
        self.misses.append(f"{request.method} {self.filter_request(request).uri}{why}")
        return nearest

    def unplayed(self) -> list[Any]:
        """List the recorded requests that were not made."""
        return [each for index, each in enumerate(self.requests) if not self.play_counts[index]]


class _Persister:
    """vcrpy's own takes a file that it cannot decode for an empty one, and records over it."""

    @staticmethod
    def load_cassette(path: str, serializer: Any) -> Any:
        if not Path(path).is_file() or not (data := Path(path).read_bytes()).strip():
            raise CassetteNotFoundError
        try:
            loaded = deserialize(data, serializer)
            if all({"body", "headers", "status"} <= response.keys() for response in loaded[1]):
                return loaded
            fault = "restore its missing end"
        except yaml.reader.ReaderError:
            fault = "save it as UTF-8"
        except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError):
            has_conflict = b"\n<<<<<<< " in b"\n" + data
            fault = "resolve its merge conflict" if has_conflict else "restore it"
        advice = f"{fault}, or delete it and record it again"
        raise aifn.AifnError(f"{path} is not a valid cassette; {advice}")

    @staticmethod
    def save_cassette(path: str, cassette: Any, serializer: Any) -> None:
        file = Path(path).resolve()
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{file.name}.tmp")
        draft.write_text(serialize(cassette, serializer), encoding="utf-8")
        if file.exists():
            shutil.copymode(file, draft)
        draft.replace(file)


@contextlib.contextmanager
def playing(path: Path, case: aifn.CaseContext) -> Iterator[None]:
    """Answer requests from a cassette or, under `--record`, make them and keep them there."""
    if not (case.records or path.is_file()):
        raise aifn.AifnError(f"there is no cassette {path}; {_TO_RECORD}")
    with contextlib.ExitStack() as stack:
        if case.records:  # Cases that share the file may be recorded in several processes.
            name = hashlib.sha256(bytes(Path.home()) + bytes(path.resolve())).hexdigest()[:16]
            stack.enter_context(filelock.FileLock(Path(tempfile.gettempdir(), f"aifn-{name}.lock")))
        cassette = _open(path, case, stack)
        cassette.dirty = case.records  # That a case makes no request is worth keeping too.
        try:
            yield
        finally:
            if cassette.misses:
                requests = ", or ".join(dict.fromkeys(cassette.misses))
                raise aifn.AifnError(f"{path.name} has no answer to {requests}; {_TO_RECORD}")
        for request in () if case.records else cassette.unplayed():
            if request.headers.get(_OWNER) == case.name:
                fault = (
                    f"the case no longer makes the recorded request {request.method} {request.uri}"
                )
                raise aifn.AifnError(f"{fault}; {_TO_RECORD}")


def _open(path: Path, case: aifn.CaseContext, stack: contextlib.ExitStack) -> _Cassette:
    def cleaned(request: Any) -> Any:
        clean = clean_request(request, case.masked)
        clean.headers[_OWNER] = request.headers.get(_OWNER, case.name)
        return clean

    def unless_recorded_anew(request: Any, response: Any) -> Any:
        is_own = case.records and request.headers.get(_OWNER) == case.name
        return None if is_own else (request, response)

    manager = _Cassette.use(
        path=str(path),
        persister=_Persister,
        record_mode=RecordMode.ALL if case.records else RecordMode.NONE,
        match_on=[matchers.method, url, body],
        before_record_request=cleaned,
        after_load_interaction=unless_recorded_anew,
        before_record_response=functools.partial(clean_response, mask=case.masked),
    )
    cassette: _Cassette = stack.enter_context(manager)
    return cassette


def url(made: Any, recorded: Any) -> bool:
    """Match by URL. vcrpy names a matcher by its function."""
    return _fits(made.uri.encode(), recorded.uri.encode())


def body(made: Any, recorded: Any) -> bool:
    """Match by body."""
    return _fits(*(each.body or b"" for each in (made, recorded)))


def _fits(made: bytes, recorded: bytes) -> bool:
    """A secret that was masked stands for any one value, even one that does not look secret."""
    pieces = recorded.split(b"*" * 10)
    if len(pieces) == 1:
        return made == recorded
    return bool(re.fullmatch(rb'[^"&\s]*'.join(map(re.escape, pieces)), made))
