"""`--update`: rewriting expectations to fit what happened."""

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aifn.console.failures import Failure
from aifn.console.outcome import Outcome
from aifn.functions.secrets import Secrets
from aifn.functions.wording import join
from aifn.testing.cases.expectations import ExpectedException, message_of, type_name_of
from aifn.testing.cases.model import Step, text_of
from aifn.testing.cases.reader import CaseFile
from aifn.testing.cases.redact import Redactor
from aifn.testing.cases.tags import PLACEHOLDER, tagged_in
from aifn.testing.cases.values import Values
from aifn.testing.cases.verdicts import Update, Verdict
from aifn.testing.cases.yaml import dump
from aifn.testing.cases.yaml.edit import Edit, edited, rewrite, with_last_block_intact
from aifn.testing.cases.yaml.parse import MistakeError, Node
from aifn.testing.cases.yaml.patch import Patcher


def _can_update(step: Step, outcome: Outcome) -> bool:
    """Return whether a step may be made to expect this outcome.

    The kind of outcome, an exception's type and a refused path never change. Such a difference
    is a change of behaviour, and a person must write it down.
    """
    node, failure = step.expected, outcome.failure
    if step.node.is_shared or (node and (step.expects not in step.node.keys or _is_shared(node))):
        return False
    if node and node.marker:
        return False
    if node and step.expects == "raises":
        expected = ExpectedException.read(text_of(node, "raises"))
        return failure is not None and expected.type_name == type_name_of(failure.culprit)
    if failure or step.expects == "refused":
        return False
    return step.expects != "contains" or _still_there(node, outcome.value)


def _is_shared(node: Node) -> bool:
    parts = [*(node.items or ()), *(node.members or {}).values()]
    return node.is_shared or "<<" in node.keys or any(map(_is_shared, parts))


def _still_there(expected: Node | None, value: Any) -> bool:
    """`contains` is updated key by key, and a key that has gone is no new value."""
    members = expected.members if expected else None
    if not (members and isinstance(value, dict) and members.keys() <= value.keys()):
        return False
    inner = ((node, value[key]) for key, node in members.items() if isinstance(value[key], dict))
    return all(_still_there(*pair) for pair in inner if pair[0].members)


def edits_for(
    step: Step, outcome: Outcome, text: str, values: Values, secrets: Secrets
) -> list[Edit]:
    """Plan the edits to a file's text that make a step expect this outcome, if any may."""
    edits = [*_edits(step, outcome, text, values, secrets)] if _can_update(step, outcome) else []
    tagged = [*tagged_in(step.expected)] if step.expected else []
    changed = (edit for edit in edits if edit.start < edit.end)
    takes_tag = any(e.start < node.end and node.start < e.end for e in changed for node in tagged)
    return [] if takes_tag else edits


def _edits(
    step: Step, outcome: Outcome, text: str, values: Values, secrets: Secrets
) -> Iterator[Edit]:
    """Write only what pins the outcome. What looks fresh may be fixed, as a time under `now` is."""
    redactor = Redactor(secrets)
    patcher = Patcher(text, step.comparison, values, redactor)
    tmp = values.variables.get("tmp")
    if outcome.failure and outcome.failure.culprit:
        expected = _exception(outcome.failure.culprit, tmp, secrets)
        yield from patcher.replace(step.node, "raises", None, expected)
    elif step.expects:
        yield from patcher.member(step.node, step.expects, outcome.value, outcome.result_shape, ())
    else:
        value = dump.settled(redactor.result(outcome.value), outcome.result_shape)
        yield patcher.add(step.node, {"returns": _with_variable(value, tmp) if tmp else value})
    if redactor.masked:
        raise _cannot_write(join(redactor.masked, "and"), "`{env: NAME}` or a matcher")


def _exception(error: BaseException, tmp: str | None, secrets: Secrets) -> str:
    """`raises` takes a part of the message, so it can leave out what is certain to differ."""
    message = message_of(error)
    if secrets.conceal(message) != message:
        raise _cannot_write("the error's message", "a part of the message")
    differs = r"\n|(?<= at )0x[0-9a-f]{6,}" + (f"|{re.escape(tmp)}" if tmp else "")
    part = max(re.split(differs, message), key=len).strip()
    if not part:
        fault = "the error has no message to expect; to accept any, write its type alone"
        raise Failure("check", f"not updated, since {fault}")
    return f"{type_name_of(error)}: {part}"


def _cannot_write(places: str, instead: str) -> Failure:
    return Failure(
        "check",
        f"not updated, since {places} may hold a secret; write {instead} there yourself, "
        "or, if it is no secret, add its name to the setting `not-secret`",
    )


def _with_variable(value: Any, tmp: str) -> Any:
    """Write the case's folder as `{tmp}`."""
    if isinstance(value, dict):
        return {key: _with_variable(item, tmp) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_variable(item, tmp) for item in value]
    if isinstance(value, dump.Verbatim) or not (isinstance(value, str) and tmp in value):
        return value
    around = (PLACEHOLDER.sub(r"{\g<0>}", each) for each in value.split(tmp))
    return dump.Verbatim(f"!text {dump.quoted('{tmp}'.join(around))}")


def update_of(text: str, edits: list[Edit], reasons: list[str]) -> Update:
    """Tie edits to the text that they were planned on."""
    return Update(edits, reasons, len(text), _digest(text))


@functools.lru_cache(maxsize=1)  # Each case of a file has the whole file's text.
def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def write_updates(verdicts: list[Verdict]) -> list[Verdict]:
    """Make the edits that these verdicts plan. Return those that have failed since they cannot."""
    planned = [verdict for verdict in verdicts if verdict.update]
    by_file: dict[Path, list[Verdict]] = defaultdict(list)
    for verdict in _agreed(planned, verdicts):
        by_file[verdict.file].append(verdict)
    for file, changed in by_file.items():
        try:
            _write(file, [verdict.update for verdict in changed if verdict.update])
        except Failure as failure:
            for verdict in changed:
                verdict.fail(failure)
    return [verdict for verdict in planned if verdict.failure]


def _agreed(planned: list[Verdict], verdicts: list[Verdict]) -> Iterator[Verdict]:
    """A case that runs several times has one text, so all its runs must want the same edits."""
    wishes: dict[object, set[object]] = defaultdict(set)
    for each in (each for each in verdicts if each.status != "skipped"):
        wishes[each.file, each.line].add(each.update and tuple(each.update.edits))
    for verdict in planned:
        if len(wishes[verdict.file, verdict.line]) == 1:
            yield verdict
        else:
            reasons = "\n".join(verdict.update.reasons if verdict.update else ())
            verdict.fail(Failure("check", f"not updated, since the case's runs differ\n{reasons}"))


def _write(path: Path, updates: list[Update]) -> None:
    def plan(now: CaseFile) -> list[Edit]:
        # Cases that were saved meanwhile come after the others, and move nothing.
        for length, digest in {(each.length, each.digest) for each in updates}:
            if _digest(now.text[:length]) != digest:
                raise MistakeError(1, "it changed while its cases ran")
        distinct = dict.fromkeys(tuple(update.edits) for update in updates)
        edits = with_last_block_intact(now, [edit for group in distinct for edit in group])
        CaseFile(path, now.encoded(edited(now.text, edits)))  # It must still be readable.
        return edits

    rewrite(path, plan, None)
