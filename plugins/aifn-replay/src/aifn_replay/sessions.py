"""Recording or replaying the HTTP requests of one case. vcrpy hands them over from each client."""

import asyncio
import collections
import contextlib
import copy
import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from vcr.cassette import Cassette as VcrCassette
from vcr.patch import patch_cassette
from vcr.record_mode import RecordMode

import aifn
from aifn_replay import cassettes, messages
from aifn_replay.messages import Message
from aifn_replay.network import Guard, keep_offline
from aifn_replay.placeholders import Cleaner, Values

_GRACE = 2.0
"""For how many seconds a case waits for the work that its tools have left running."""

_TO_RECORD = "`aifn test --record` makes real requests and records them"
_CLIENTS = "only requests made with httpx, requests, aiohttp or urllib can be recorded"
_READS = ("GET", "HEAD", "OPTIONS")
_HEAD_START = 0.05
"""Seconds in which a tool can start its other threads before the first has had an answer."""


class Strand(NamedTuple):
    """A thread, a task or a pool's job that a case has started.

    Two requests that did not overlap may still be concurrent: a pool ran them one after the other
    this time, and may not the next. Who started whom tells the two apart.
    """

    births: tuple[int, ...] = ()
    """The ticks at which its ancestors, and then itself, were started. The case's own has none."""
    is_thread: bool = False


class Span(NamedTuple):
    """Who made a request, and the ticks at which it began and ended."""

    strand: Strand
    start: int
    end: int

    def precedes(self, later: "Span") -> bool:
        """Return whether this had ended when the line of strands that led to `later` forked off."""
        forks = itertools.zip_longest(self.strand.births, later.strand.births)
        fork = next((theirs for own, theirs in forks if own != theirs), None)
        return self.end < (fork or later.start)


class Strands:
    """Knows which strand is running."""

    def __init__(self) -> None:
        self.tick = itertools.count(1).__next__
        self.threads: list[threading.Thread] = []
        """The threads that the tools have started, apart from the workers of a pool."""
        self._jobs: list[Future[Any]] = []
        self._strands: dict[object, Strand] = {}

    def current(self) -> Strand:
        """Give the strand of the running task, or else of the running thread."""
        with contextlib.suppress(RuntimeError, KeyError):
            return self._strands[asyncio.current_task()]
        return self._strands.get(threading.current_thread(), Strand())

    def _child(self, *, is_thread: bool) -> Strand:
        return Strand((*self.current().births, self.tick()), is_thread)

    @contextlib.contextmanager
    def followed(self) -> Iterator[None]:
        """Note each strand that starts, and at the end give those that still run time to finish."""
        loop, pool, thread = asyncio.BaseEventLoop, ThreadPoolExecutor, threading.Thread
        real_create, real_submit, real_start = loop.create_task, pool.submit, thread.start

        def create_task(*arguments: Any, **options: Any) -> Any:
            task = real_create(*arguments, **options)
            self._strands[task] = self._child(is_thread=False)
            return task

        def submit(executor: Any, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            strand = self._child(is_thread=True)

            def run() -> Any:
                self._strands[threading.current_thread()] = strand
                return job(*args, **kwargs)

            future = real_submit(executor, run)
            self._jobs.append(future)
            return future

        def start(new: threading.Thread) -> None:
            if not new.name.startswith("aifn"):
                self._strands[new] = self._child(is_thread=True)
            is_own = new in self._strands and not _is_pool_worker(new)
            real_start(new)
            if is_own:
                self.threads.append(new)

        with (
            mock.patch.object(loop, "create_task", create_task),
            mock.patch.object(pool, "submit", submit),
            mock.patch.object(thread, "start", start),
        ):
            try:
                yield
            finally:
                self._wait()

    def _wait(self) -> None:
        end = time.monotonic() + _GRACE
        running = wait(self._jobs, _GRACE).not_done
        for thread in self.threads:
            if not thread.daemon:
                thread.join(max(end - time.monotonic(), 0))
        if running:
            self.threads += filter(_is_pool_worker, threading.enumerate())


def _is_pool_worker(thread: threading.Thread) -> bool:
    """Such a thread goes on to serve other cases."""
    code = getattr(thread, "_target", None) or type(thread)
    return getattr(code, "__module__", "").startswith(("concurrent.futures", "anyio"))


@contextlib.contextmanager
def playing(path: Path, case: aifn.CaseContext) -> Iterator[None]:
    """Answer requests from a cassette or, under `--record`, make them and keep them."""
    cassette = cassettes.cassette_at(path.resolve())
    cassette.refresh()
    strands, guard = Strands(), Guard(blocks=not case.records)
    session: _Recorder | _Player
    if case.records:
        session = _Recorder(case, strands)
    else:
        session = _Player(case, strands, _playbacks(cassette, case))
    caller = threading.current_thread()
    try:
        with guard.standing(), patch_cassette(session):
            try:
                with strands.followed():
                    yield
            finally:
                hung = [] if threading.current_thread() is caller else [caller]
                keep_offline([*strands.threads, *hung] if guard.blocks else [])
    finally:  # The tool may have swallowed the error, or raised one that says less.
        if guard.refused:
            fault = f"the case tried a real connection to {guard.refused[0]}"
            raise aifn.AifnError(f"{fault}, but {_CLIENTS}")
        if isinstance(session, _Player) and session.misses:
            requests = ", or ".join(dict.fromkeys(session.misses))
            raise aifn.AifnError(f"{path.name} has no answer to {requests}; {_TO_RECORD}")
        if isinstance(session, _Recorder):
            case.recording = session.text()
    session.finish(guard)


def _playbacks(cassette: cassettes.Cassette, case: aifn.CaseContext) -> list["_Playback"]:
    if case.recording is not None:
        case.on_pass(functools.partial(cassette.save, case, case.recording))
        return [_Playback(cassettes.loads(case.recording), case, is_version_1=False)]
    if not cassette.path.is_file():
        raise aifn.AifnError(f"there is no cassette {cassette.path}; {_TO_RECORD}")
    owner = cassette.find(case)
    recordings = [cassette.interactions(owner)] if owner else cassette.unclaimed(case)
    if not recordings:
        raise aifn.AifnError(f"{cassette.path.name} has no recording of this case; {_TO_RECORD}")
    is_version_1 = not (owner and owner.fingerprint)
    return [_Playback(each, case, is_version_1=is_version_1) for each in recordings]


class _Recorder(VcrCassette):  # type: ignore[misc]
    """Lets each request through, and notes it with its response."""

    def __init__(self, case: aifn.CaseContext, strands: Strands) -> None:
        super().__init__(path="", record_mode=RecordMode.ALL)
        self._case, self._strands = case, strands
        self._pending: dict[object, tuple[Message, int]] = {}
        self._seen: set[Strand] = set()
        self._done: list[tuple[Span, Message, Message]] = []

    def _try_play_response(self, request: Any) -> None:
        """vcrpy asks this before it sends a request."""
        strand, start = self._strands.current(), self._strands.tick()
        self._pending[strand, threading.get_ident()] = messages.request_of(request), start
        if strand.is_thread and strand not in self._seen:
            self._seen.add(strand)
            threading.Event().wait(_HEAD_START)

    def _append_filtered_request(self, request: Any, response: Message) -> None:
        strand, now = self._strands.current(), self._strands.tick()
        # Nothing is pending for a redirect that aiohttp has followed by itself.
        pending = self._pending.pop((strand, threading.get_ident()), None)
        made, start = pending or (messages.request_of(request), now)
        self._done.append((Span(strand, start, now), made, messages.response_of(response)))

    def text(self) -> str:
        """Give the recording, without its secrets."""
        done = sorted(self._done, key=lambda each: each[0].start)
        pairs = Cleaner(self._case).cleaned([(request, response) for _, request, response in done])
        order = _order([(span, request["method"] not in _READS) for span, request, _ in done])
        interactions = [
            {"request": request, "response": response} | ({"after": after} if after else {})
            for (request, response), after in zip(pairs, order, strict=True)
        ]
        return cassettes.dumps(interactions)

    def finish(self, guard: Guard) -> None:
        if guard.reached and not self._done:
            fault = f"nothing was recorded of the connection to {guard.reached[0]}"
            raise aifn.AifnError(f"{fault}; the server must answer, and {_CLIENTS}")


def _order(requests: list[tuple[Span, bool]]) -> Iterator[list[int]]:
    """For each request, list those that it must directly follow. The flag marks a write.

    Sets of requests are bits of a number, so that a long recording stays cheap.
    """
    writes = 0
    ancestors: list[int] = []
    for index, (span, is_write) in enumerate(requests):
        direct, implied = [], 0
        candidates = (1 << index) - 1 if is_write else writes
        while candidates:
            earlier = candidates.bit_length() - 1
            if requests[earlier][0].precedes(span):
                direct.append(earlier)
                implied |= ancestors[earlier] | 1 << earlier
            candidates &= ~(implied | 1 << earlier)
        ancestors.append(implied)
        writes |= is_write << index
        yield sorted(direct)


class _Playback:
    """One recording as it is being used up."""

    def __init__(
        self, interactions: list[Message], case: aifn.CaseContext, *, is_version_1: bool
    ) -> None:
        self.unplayed = dict(enumerate(interactions))
        self._all, self._is_version_1 = interactions, is_version_1
        self._values = Values(case, has_masks=is_version_1)
        self._by_url = collections.defaultdict(list)
        for index, each in self.unplayed.items():
            self._by_url[each["request"]["uri"]].append(index)
        self._played_by: dict[object, list[int]] = collections.defaultdict(list)

    def answer(self, made: Message, strand: object) -> Message | None:
        """Use up the response to a request, if it has one and its turn has come."""
        for indexes in (self._by_url.get(made["uri"], ()), self.unplayed):
            for index in (each for each in indexes if each in self.unplayed):
                differences, bound = self._values.differences(self._all[index]["request"], made)
                if not differences and not self._disorder(index, strand):
                    self._played_by[strand].append(index)
                    return self._values.answer(self.unplayed.pop(index)["response"], bound)
        return None

    def _disorder(self, index: int, strand: object) -> str:
        for earlier in self._all[index].get("after", ()):
            if earlier in self.unplayed:
                return f" before {_shown(self._all[earlier]['request'])}"
        # Version 1 does not say which requests were concurrent, but those of one strand are not.
        for later in self._played_by[strand] if self._is_version_1 else ():
            requests = self._all[index]["request"], self._all[later]["request"]
            if later > index and any(each["method"] not in _READS for each in requests):
                return f" after {_shown(requests[1])}"
        return ""

    def why_not(self, made: Message, strand: object) -> str:
        """Say why a request has no answer."""
        differences = [self._values.differences(each["request"], made)[0] for each in self._all]
        for index in self.unplayed:
            if not differences[index]:
                return self._disorder(index, strand)
        if not differences:
            return ""
        nearest = min(differences, key=len)
        return f" (the nearest has another {' and '.join(nearest)})" if nearest else " again"


class _Player(VcrCassette):  # type: ignore[misc]
    """Answers from a recording. Of several that may be the case's, its requests pick one."""

    def __init__(
        self, case: aifn.CaseContext, strands: Strands, playbacks: list[_Playback]
    ) -> None:
        super().__init__(path="", record_mode=RecordMode.NONE)
        self.misses: list[str] = []
        self._case, self._strands = case, strands
        self._playbacks = playbacks

    def _try_play_response(self, request: Any) -> Message:
        made = messages.request_of(request)
        made["is_redirect"] = hasattr(request, "is_redirect")
        strand = self._strands.current(), threading.get_ident()
        with self._playback_lock:
            answers = {each: each.answer(made, strand) for each in self._playbacks}
            answering = {each: answer for each, answer in answers.items() if answer}
            if not answering:
                shown = made | {"uri": messages.changed_url(made["uri"], self._case.masked)}
                self.misses.append(_shown(shown) + self._playbacks[0].why_not(made, strand))
                raise aifn.AifnError(f"the cassette has no answer to {self.misses[-1]}")
            self._playbacks = list(answering)
        response = copy.deepcopy(next(iter(answering.values())))
        return response | {"body": {"string": messages.bytes_of(response["body"]["string"])}}

    def find_requests_with_most_matches(self, request: Any) -> Any:
        """vcrpy asks this for the request that follows one of aiohttp's redirects."""
        request.is_redirect = True
        return [(request, [], [])]

    def finish(self, _: Guard) -> None:
        if all(each.unplayed for each in self._playbacks):
            request = next(iter(self._playbacks[0].unplayed.values()))["request"]
            fault = f"the case no longer makes the recorded request {_shown(request)}"
            raise aifn.AifnError(f"{fault}; {_TO_RECORD}")


def _shown(request: Message) -> str:
    return f"{request['method']} {request['uri']}".replace("%2A", "*")
