"""A run's verdicts, for people and for other programs."""

import re
import textwrap
from typing import Any
from xml.etree import ElementTree

from aifn.console.failures import Failure
from aifn.console.terminal import as_text
from aifn.testing.cases.model import shown
from aifn.testing.cases.running import Verdict

_NOT_XML = re.compile("[\ufffe\uffff]")


def place_of(verdict: Verdict) -> str:
    """Give the file and line at which a case failed, or else begins."""
    return f"{shown(verdict.case.file)}:{verdict.line if verdict.failure else verdict.case.line}"


def explanation(failure: Failure) -> str:
    """Say all that there is to say about a failure."""
    is_told = failure.trace.endswith(failure.text)  # A traceback ends with the exception.
    return "\n".join(filter(None, [failure.trace, "" if is_told else failure.text]))


def for_people(verdict: Verdict, failure: Failure) -> str:
    """Write a failed case."""
    details = textwrap.indent(explanation(failure), "  ")
    return as_text(f"FAILED {place_of(verdict)} {verdict.case.name}\n{details}\n\n")


def as_json(verdict: Verdict) -> dict[str, Any]:
    """Give a case's row of `--json`."""
    return {
        "name": verdict.case.name,
        "file": shown(verdict.case.file),
        "line": verdict.case.line,
        "status": status_of(verdict),
        "seconds": round(verdict.seconds, 6),
        "error": verdict.failure.to_json() if verdict.failure else None,
    }


def status_of(verdict: Verdict) -> str:
    """Give `passed`, `failed` or `updated`."""
    return "failed" if verdict.failure else "updated" if verdict.differing else "passed"


def as_junit(verdicts: list[Verdict], errors: list[Failure]) -> bytes:
    """Write the XML that CI servers read. An error is a fault outside any case."""
    root = ElementTree.Element("testsuites")
    failures, seconds = sum(bool(v.failure) for v in verdicts), sum(v.seconds for v in verdicts)
    counts = {"tests": len(verdicts) + len(errors), "failures": failures, "errors": len(errors)}
    suite = _element(root, "testsuite", name="aifn", time=f"{seconds:.3f}", **counts)
    for verdict in verdicts:
        file, time = shown(verdict.case.file), f"{verdict.seconds:.3f}"
        place = {"classname": file, "file": file, "line": verdict.case.line}
        case = _element(suite, "testcase", name=verdict.case.name, time=time, **place)
        if verdict.failure:
            _add_failure(case, "failure", verdict.failure)
    for error in errors:
        _add_failure(_element(suite, "testcase", name=error.kind, classname="aifn"), "error", error)
    data: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return data


def _add_failure(case: ElementTree.Element, tag: str, failure: Failure) -> None:
    element = _element(case, tag, message=failure.message, type=failure.kind)
    element.text = _legal(explanation(failure))


def _element(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {k: _legal(str(v)) for k, v in attributes.items()})


def _legal(text: str) -> str:
    return _NOT_XML.sub("\ufffd", as_text(text))
