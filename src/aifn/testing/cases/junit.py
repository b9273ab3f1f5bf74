"""The JUnit report that CI servers read."""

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


def write_junit(path: Path, verdicts: list[Verdict], errors: list[Failure]) -> None:
    """Write the report. An error is a fault outside any case."""
    suite = _element(
        "testsuite",
        name="aifn",
        tests=len(verdicts) + len(errors),
        failures=sum(verdict.status == "failed" for verdict in verdicts),
        errors=len(errors),
        skipped=sum(verdict.status in ("skipped", "xfailed") for verdict in verdicts),
        time=f"{sum(verdict.seconds for verdict in verdicts):.3f}",
    )
    suite.extend([*map(_case, verdicts), *map(_error, errors)])
    suites = _element("testsuites")
    suites.append(suite)
    write_or_fail(path, ElementTree.tostring(suites, "utf-8", xml_declaration=True) + b"\n")


def _case(verdict: Verdict) -> ElementTree.Element:
    file, time = shown(verdict.file), f"{verdict.seconds:.3f}"
    case = _element(
        "testcase", name=verdict.name, classname=file, file=file, line=verdict.line, time=time
    )
    if verdict.failure:
        case.append(_failure("failure", verdict.failure, with_details(verdict, verdict.failure)))
    elif verdict.status in ("skipped", "xfailed"):
        case.append(_element("skipped", type=verdict.status, message=verdict.reason))
    return case


def _error(error: Failure) -> ElementTree.Element:
    case = _element("testcase", name=error.kind, classname="aifn")
    case.append(_failure("error", error, explanation(error)))
    return case


def _failure(tag: str, failure: Failure, text: str) -> ElementTree.Element:
    element = _element(tag, message=failure.message, type=failure.kind)
    element.text = _legal(text)
    return element


def _element(tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.Element(tag, {k: _legal(str(v)) for k, v in attributes.items()})


def _legal(text: str) -> str:
    return _NOT_XML.sub("\ufffd", as_text(text))
