"""Rewriting expectations to fit what happened."""

from collections.abc import Iterator
from typing import Any

from aifn.console.items import split_path
from aifn.functions.wording import join
from aifn.host.secrets import Secrets
from aifn.testing.cases.concealing import Concealer
from aifn.testing.cases.editing import Edit, edited, rewrite
from aifn.testing.cases.model import CaseFile, Step
from aifn.testing.cases.nodes import MistakeError, Node
from aifn.testing.cases.patching import Patcher
from aifn.testing.cases.running import CaseRunner
from aifn.testing.cases.saving import expectation_of
from aifn.testing.outcomes import Outcome


def can_update(step: Step, outcome: Outcome) -> bool:
    """Say whether a step may be made to expect this. A success is never turned into a failure."""
    if step.node.is_shared or (step.expects and step.expects not in step.node.keys):
        return False
    if step.expected and _is_shared(step.expected):
        return False
    if outcome.failure is None:
        return step.expects != "contains" or bool(_still_there(step.expected, outcome.value))
    return step.expects == {"arguments": "refused", "tool": "raises"}.get(outcome.failure.kind, "")


def _is_shared(node: Node) -> bool:
    parts = [*(node.items or ()), *(node.members or {}).values()]
    return node.is_shared or "<<" in node.keys or any(map(_is_shared, parts))


def _still_there(expected: Node | None, value: Any) -> bool:
    """A subset can be brought up to date only key by key, and must not be left with none."""
    return bool(
        expected
        and expected.members
        and isinstance(value, dict)
        and expected.members.keys() & value
    )


def update(
    file: CaseFile, steps: list[tuple[Step, Outcome]], runner: CaseRunner, secrets: Secrets
) -> None:
    """Write the outcomes into the file, unless it has been edited since it was run."""

    def plan(now: CaseFile) -> list[Edit]:
        if not now.text.startswith(file.text):  # Cases that were saved meanwhile move nothing.
            raise MistakeError(1, "it changed while its cases ran")
        edits = [
            e for step, outcome in steps for e in _edits(step, outcome, now.text, runner, secrets)
        ]
        CaseFile(file.path, now.encoded(edited(now.text, edits)))  # It must still be readable.
        return edits

    rewrite(file.path, plan, file)


def _edits(
    step: Step, outcome: Outcome, text: str, runner: CaseRunner, secrets: Secrets
) -> Iterator[Edit]:
    concealer = Concealer(secrets)
    patcher = Patcher(text, runner.matcher(step), runner.values, concealer)
    if step.expected and step.expects in ("returns", "contains"):
        yield from patcher.member(step.node, step.expects, outcome.value, outcome.result_shape, ())
    else:
        [(key, value)] = expectation_of(outcome, concealer, secrets).items()
        if step.expects:
            yield from patcher.replace(step.node, step.expects, key, value)
        else:
            yield patcher.add(step.node, {key: value})
    if any(not runner.matcher(step).ignores(split_path(path)[0]) for path in concealer.ignored):
        hint = f"add {join(concealer.ignored, 'and') or 'the result'} to ignore, or use contains"
        raise MistakeError(1, f"the result on line {step.node.line} holds a secret; {hint}")
