"""How `aifn test` and the pytest that it starts talk: through two files in a private folder."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from aifn.functions.json import text as json_text
from aifn.testing.cases.options import RunOptions
from aifn.testing.cases.verdicts import Verdict


class Event(NamedTuple):
    """A case has begun, or has ended."""

    kind: Literal["start", "verdict"]
    node_id: str
    verdict: Verdict


class Request(NamedTuple):
    """What `aifn test` wants run."""

    options: RunOptions
    done: list[str]
    """The node ids that a process before this one got as far as."""


class Channel:
    """A request in one direction, and a log of events in the other."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._request = folder / "request.json"
        self._events = folder / "events.jsonl"
        self._position = 0

    def send_request(self, request: Request) -> None:
        """Leave the request for pytest to find."""
        data = [dataclasses.asdict(request.options), request.done]
        self._request.write_text(json_text.dumps_as_written(data), encoding="utf-8")
        self._events.touch()

    def read_request(self) -> Request:
        """Read the request."""
        options, done = json_text.parse(self._request.read_text(encoding="utf-8"))
        return Request(RunOptions(**options), done)

    def send(self, event: Event) -> None:
        """Add an event to the log. It is there even if this process dies at once."""
        with self._events.open("a", encoding="utf-8") as log:
            log.write(json.dumps([event.kind, event.node_id, event.verdict.to_json()]) + "\n")

    def new_events(self) -> Iterator[Event]:
        """Yield the events that have been added in full since the last call."""
        with self._events.open("rb") as log:
            log.seek(self._position)
            lines = [line for line in log if line.endswith(b"\n")]
        self._position += sum(map(len, lines))
        for kind, node_id, data in map(json.loads, lines):
            yield Event(kind, node_id, Verdict.from_json(data))
