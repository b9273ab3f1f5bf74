"""The rules that judge calls. They only look, so a replay can be judged in the same way."""

from collections.abc import Iterator, Sequence

from aifn.testing.fuzzing.model import Finding, FuzzCall, FuzzedTool, Remark


def judge_call(calls: Sequence[FuzzCall]) -> Iterator[Remark]:
    """Say what is wrong with the last call of a sequence."""
    answer = calls[-1].answer
    yield from answer.remarks
    if answer.ending in ("crash", "hang") and answer.failure:
        yield Remark(answer.ending, True, answer.failure.message, answer.place)


def judge_run(tools: list[FuzzedTool], sequences: list[list[FuzzCall]]) -> Iterator[Finding]:
    """Say what only a whole run shows, such as a parameter that never changes anything."""
    yield from ()
