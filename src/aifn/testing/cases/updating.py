"""`--update`: rewriting expectations to fit what happened."""

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aifn.common.secrets import Secrets
from aifn.common.wording import JsonPath, join
from aifn.console.failures import Failure
from aifn.console.outcome import Outcome
from aifn.console.output import write_whole
from aifn.functions.exchange import HTTPError
from aifn.schema.shape import Shape
from aifn.testing.cases.expectations import ExpectedException, message_of, type_name_of
from aifn.testing.cases.model import Step
from aifn.testing.cases.reader import CaseFile
from aifn.testing.cases.redact import Redactor
from aifn.testing.matching.comparison import Comparison
from aifn.testing.matching.values import PLACEHOLDER, Values, environment_variable_of
from aifn.testing.verdicts import Update, Verdict
from aifn.testing.yaml import dump
from aifn.testing.yaml.edit import Edit, Editor, with_edits, writing
from aifn.testing.yaml.parse import MistakeError, Node, tagged_in, text_of


class Patcher:
    """Brings an expected value up to date. What still matches, or is ignored, is not touched."""

    def __init__(
        self, text: str, comparison: Comparison, values: Values, redactor: Redactor
    ) -> None:
        self._editor = Editor(text)
        self._comparison = comparison
        self._values = values
        self._redactor = redactor

    def member(
        self, holder: Node, key: str, value: Any, shape: Shape, path: JsonPath
    ) -> list[Edit]:
        """Bring the value under a key up to date."""
        node = (holder.members or {})[key]
        edits = self._within(node, value, shape, path)
        if edits is None:
            return self._editor.replace_member(holder, key, self._written(value, shape, path))
        return edits

    def _within(self, node: Node, value: Any, shape: Shape, path: JsonPath) -> list[Edit] | None:
        """Edit a node where it stands, or give `None` if it has to be written anew."""
        if self._comparison.matches(self._values.of(node, shape), value, path):
            return []
        if node.marker:
            return self._in_line(node, value, shape, path)
        if node.members and isinstance(value, dict) and not environment_variable_of(node, shape):
            return self._mapping(node, node.members, value, shape.narrowed_to(value), path)
        if node.items and isinstance(value, list) and self._comparison.is_subset:
            fault = "--update does not change a list under `contains`; edit it yourself"
            raise MistakeError(node.line, fault)
        if node.items and isinstance(value, list) and value:
            return self._sequence(node, node.items, value, shape, path)
        if node.is_block or node.is_empty:
            return None
        return self._in_line(node, value, shape, path)

    def _in_line(self, node: Node, value: Any, shape: Shape, path: JsonPath) -> list[Edit]:
        return self._editor.write_in_line(node, self._written(value, shape, path))

    def _mapping(
        self, node: Node, members: dict[str, Node], value: Any, shape: Shape, path: JsonPath
    ) -> list[Edit] | None:
        matters = {key for key in (*members, *value) if not self._comparison.ignores((*path, key))}
        gone = [key for key in members if key not in value and key in matters]
        new = [key for key in value if key not in members and key in matters]
        if len(gone) == len(members):
            return None
        edits = []
        for key in (key for key in members if key in value):
            edits += self.member(node, key, value[key], shape.child(key), (*path, key))
        edits += self._editor.remove_parts(node, [key in gone for key in members])
        if new and not self._comparison.is_subset:
            added = {key: self._written(value[key], shape.child(key), (*path, key)) for key in new}
            edits.append(self._editor.add_members(node, added))
        return edits

    def _sequence(
        self, node: Node, items: list[Node], value: list[Any], shape: Shape, path: JsonPath
    ) -> list[Edit]:
        edits = []
        gone = self._items_gone(items, value, shape, path)
        kept = [item for item, is_gone in zip(items, gone, strict=True) if not is_gone]
        for index, (item, part) in enumerate(zip(kept, value, strict=False)):
            place = part, shape.child(index), (*path, index)
            inner = self._within(item, *place)
            edits += self._in_line(item, *place) if inner is None else inner
        edits += self._editor.remove_parts(node, gone)
        for index in range(len(items), len(value)):
            written = self._written(value[index], shape.child(index), (*path, index))
            edits.append(self._editor.add_item(node, written))
        return edits

    def _items_gone(
        self, items: list[Node], value: list[Any], shape: Shape, path: JsonPath
    ) -> list[bool]:
        """Take a shorter list to have lost the items that no longer match, so comments stay put."""
        gone: list[bool] = []
        index = 0
        for item in items:
            is_same = index < len(value) and self._comparison.matches(
                self._values.of(item, shape.child(index)), value[index], (*path, index)
            )
            gone.append(not is_same and len(gone) - index < len(items) - len(value))
            index += not gone[-1]
        return gone

    def _written(self, value: Any, shape: Shape, path: JsonPath) -> Any:
        return dump.with_type_tags(self._redactor.result(value, path), shape)


def _can_update(step: Step, outcome: Outcome) -> bool:
    """Return whether a step may be made to expect this outcome.

    The kind of outcome, an exception's type and a refused path never change. Such a difference
    is a change of behaviour, and a person must write it down.
    """
    node, failure = step.expected, outcome.failure
    if step.node.is_shared or (node and (step.expects not in step.node.keys or _is_shared(node))):
        return False
    if (node and node.marker) or (step.group and step.group.is_shared):
        return False
    if node and step.expects == "raises":
        expected = ExpectedException.read(text_of(node, "raises"))
        exception = failure.exception if failure else None
        if isinstance(exception, HTTPError) and expected.status != str(exception.status):
            return False
        return failure is not None and expected.type_name == type_name_of(exception)
    if failure or step.expects == "refused":
        return False
    return step.expects != "contains" or _still_there(node, outcome.value)


def _is_shared(node: Node) -> bool:
    return node.is_shared or "<<" in node.keys or any(map(_is_shared, node.parts))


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
    tmp = values.variables.get("tmp")
    if outcome.failure and outcome.failure.exception:
        expected = _exception(outcome.failure.exception, tmp, secrets)
        yield from Editor(text).replace_member(step.node, "raises", expected)
    elif step.expects:
        patcher = Patcher(text, step.comparison, values, redactor)
        yield from patcher.member(step.node, step.expects, outcome.value, outcome.result_shape, ())
    else:
        value = dump.with_type_tags(redactor.result(outcome.value), outcome.result_shape)
        value = _with_variable(value, tmp) if tmp else value
        yield Editor(text).add_members(step.node, {"returns": value})
    if redactor.masked:
        raise _cannot_write(join(redactor.masked, "and"), "`{env: NAME}` or a matcher")


def _exception(error: BaseException, tmp: str | None, secrets: Secrets) -> str:
    """`raises` takes a part of the message, so it can leave out what is certain to differ."""
    message = message_of(error)
    if secrets.conceal(message) != message:
        raise _cannot_write("the error's message", "a part of the message")
    differs = r"\n|(?<= at )0x[0-9A-Fa-f]{6,}" + (f"|{re.escape(tmp)}" if tmp else "")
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
    if not (isinstance(value, str) and tmp in value):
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
    wanted: dict[object, set[object]] = defaultdict(set)
    for each in (each for each in verdicts if each.status != "skipped"):
        wanted[each.file, each.line].add(each.update and tuple(each.update.edits))
    for verdict in planned:
        if len(wanted[verdict.file, verdict.line]) == 1:
            yield verdict
        else:
            reasons = "\n".join(verdict.update.reasons if verdict.update else ())
            verdict.fail(Failure("check", f"not updated, since the case's runs differ\n{reasons}"))


def _write(path: Path, updates: list[Update]) -> None:
    with writing(path):
        now = CaseFile.read(path)
        # Cases that were saved meanwhile come after the others, and move nothing.
        for length, digest in {(each.length, each.digest) for each in updates}:
            if _digest(now.text[:length]) != digest:
                raise MistakeError(1, "it changed while its cases ran")
        distinct = dict.fromkeys(tuple(update.edits) for update in updates)
        data = with_edits(now, [edit for group in distinct for edit in group])
        CaseFile(path, data)  # It must still be readable.
        write_whole(path, data)
