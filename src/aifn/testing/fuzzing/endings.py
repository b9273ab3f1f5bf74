"""Telling how a call ended: in success, a deliberate error or a crash."""

from aifn.common.errors import ToolError
from aifn.console.outcome import Outcome
from aifn.functions.exchange import INVALID_PARAMS, CrashError, ProtocolError
from aifn.testing.fuzzing.model import Ending


def ending_of(outcome: Outcome) -> Ending:
    """Classify a call that was not stopped."""
    failure = outcome.failure
    if failure is None:
        return "success"
    if outcome.is_refused:
        return "refused"
    if failure.kind not in ("tool", "result"):
        return "blocked"
    return "declined" if _is_deliberate(failure.culprit) else "crash"


def _is_deliberate(error: BaseException | None) -> bool:
    if isinstance(error, ProtocolError):
        return error.code == INVALID_PARAMS
    return isinstance(error, ToolError) and not isinstance(error, CrashError)
