"""A run's verdicts as text for people, and as JSON."""

import textwrap
from collections import Counter
from collections.abc import Iterable
from typing import Any, get_args

from aifn.console.failures import Failure
from aifn.testing.cases.verdicts import Status, Verdict
from aifn.testing.discovery import shown


def explanation(failure: Failure) -> str:
    """Return a failure's traceback and its message."""
    is_told = failure.trace.endswith(failure.text)  # A traceback ends with the exception.
    return "\n".join(filter(None, [failure.trace, "" if is_told else failure.text]))


def with_details(verdict: Verdict, failure: Failure) -> str:
    """Return a failure's explanation, and under it what the step was given and printed."""
    details = (
        f"{label}:\n{textwrap.indent(text, '  ')}" if "\n" in text else f"{label}: {text}"
        for label, text in verdict.details.items()
    )
    return "\n".join([explanation(failure), *details])


def for_people(verdict: Verdict) -> str:
    """Write a case's status, place and name, and under them why it failed or was updated."""
    heading = f"{verdict.status.upper()} {verdict.location} {verdict.name}"
    if verdict.failure:
        return f"{heading}\n{textwrap.indent(with_details(verdict, verdict.failure), '  ')}\n\n"
    reasons = verdict.update.reasons if verdict.update else filter(None, [verdict.reason])
    return "\n".join([heading, *(textwrap.indent(each, "  ") for each in reasons)])


def as_json(verdict: Verdict) -> dict[str, Any]:
    """Return a case's row of `--json`."""
    return {
        "name": verdict.name,
        "file": shown(verdict.file),
        "line": verdict.line,
        "status": verdict.status,
        "seconds": round(verdict.seconds, 6),
        "error": verdict.failure.to_json() if verdict.failure else None,
        **(verdict.details if verdict.failure else {}),
    }


def counts(verdicts: Iterable[Verdict]) -> dict[str, int]:
    """Count the verdicts of each status."""
    counted = Counter(verdict.status for verdict in verdicts)
    return {status: counted[status] for status in get_args(Status)}


def tally(verdicts: Iterable[Verdict]) -> str:
    """Write a line such as `1 failed, 3 passed`."""
    return ", ".join(f"{count} {status}" for status, count in counts(verdicts).items() if count)
