"""The JUnit report that CI servers read."""

import contextlib
import re
from pathlib import Path
from xml.etree import ElementTree

from aifn.console.failures import Failure
from aifn.console.output import write_or_fail
from aifn.console.terminal import as_text
from aifn.testing.cases.reports import explanation, with_details
from aifn.testing.cases.verdicts import Verdict
from aifn.testing.discovery import shown

_NOT_XML = re.compile("[\ufffe\uffff]")
_HEAD_BYTES = 200
_TAIL = b"</testsuite></testsuites>\n"

UNFINISHED = "the run ended during this case: it hung, crashed, or was interrupted"


class JUnitReport:
    """A report that is complete on disk while each case runs, with that case as failed.

    A tool can take the process with it, in C code that nothing interrupts or in a crash. No code
    of ours runs after that, so what the report must say is written beforehand.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._unwritten: list[Verdict] = []
        self._tests = self._failures = 0
        self._end = _HEAD_BYTES

    def begin(self, running: Verdict) -> None:
        """Add the verdicts so far to the file, and after them the case that is about to run."""
        if self._path.exists() and not self._path.is_file():  # A pipe can be written only once.
            return
        running.fail(Failure("check", UNFINISHED))
        finished, self._unwritten = b"".join(map(_case, self._unwritten)), []
        with contextlib.suppress(OSError):  # `finish` will say so.
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch()
            with self._path.open("r+b") as file:
                file.write(_head(self._tests + 1, self._failures + 1).ljust(_HEAD_BYTES))
                file.seek(self._end)
                file.write(finished + _case(running) + _TAIL)
                file.truncate()
        self._end += len(finished)

    def add(self, verdict: Verdict) -> None:
        """Take the verdict of a case that has ended."""
        self._unwritten.append(verdict)
        self._tests, self._failures = self._tests + 1, self._failures + bool(verdict.failure)

    def finish(self, verdicts: list[Verdict], errors: list[Failure]) -> None:
        """Write the final report. An error is a fault outside any case."""
        head = _head(
            len(verdicts) + len(errors),
            sum(verdict.status == "failed" for verdict in verdicts),
            errors=len(errors),
            skipped=sum(verdict.status in ("skipped", "xfailed") for verdict in verdicts),
            time=f"{sum(verdict.seconds for verdict in verdicts):.3f}",
        )
        parts = [head, *map(_case, verdicts), *map(_error, errors), _TAIL]
        write_or_fail(self._path, b"".join(parts))


def _head(tests: int, failures: int, **more: object) -> bytes:
    counts = {"tests": tests, "failures": failures, "errors": 0} | more
    attributes = " ".join(f'{name}="{value}"' for name, value in counts.items())
    start = '<?xml version="1.0" encoding="utf-8"?>\n<testsuites><testsuite name="aifn"'
    return f"{start} {attributes}>".encode()


def _case(verdict: Verdict) -> bytes:
    file, time = shown(verdict.file), f"{verdict.seconds:.3f}"
    case = _element(
        "testcase", name=verdict.name, classname=file, file=file, line=verdict.line, time=time
    )
    if verdict.failure:
        case.append(_failure("failure", verdict.failure, with_details(verdict, verdict.failure)))
    elif verdict.status in ("skipped", "xfailed"):
        case.append(_element("skipped", type=verdict.status, message=verdict.reason))
    return ElementTree.tostring(case, encoding="unicode").encode()


def _error(error: Failure) -> bytes:
    case = _element("testcase", name=error.kind, classname="aifn")
    case.append(_failure("error", error, explanation(error)))
    return ElementTree.tostring(case, encoding="unicode").encode()


def _failure(tag: str, failure: Failure, text: str) -> ElementTree.Element:
    element = _element(tag, message=failure.message, type=failure.kind)
    element.text = _legal(text)
    return element


def _element(tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.Element(tag, {k: _legal(str(v)) for k, v in attributes.items()})


def _legal(text: str) -> str:
    return _NOT_XML.sub("\ufffd", as_text(text))
