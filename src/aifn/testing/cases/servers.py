"""What a step can ask of a server's process: a restart, its notifications, its standard error."""

import re
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from aifn.console.failures import Failure, breach
from aifn.functions.exchange import Exchange
from aifn.host.hosted import HostedFunction
from aifn.testing.cases.model import Step
from aifn.testing.cases.scopes import CaseScope
from aifn.testing.verdicts import Verdict
from aifn.testing.yaml.parse import MistakeError

if TYPE_CHECKING:
    from aifn.remote.mcp import McpTools

_LATE_SECONDS = 1.0
"""Allowed for what a server sends after its reply. Without that, `!not` could pass too soon."""
_PAUSE, _LONGEST_WAIT = 0.1, 2.0
_LATE = re.compile("notifications/(?!progress)")
"""What an earlier call may have caused. Progress and questions belong to a running call."""
_CAME_LATE = "a notification came after this step; if a later one causes it, expect it there"
_NEEDS_COMMAND = "runs at a URL, so aifn has no hold on its process; give it a `command` too"


def _server_of(function: HostedFunction) -> "McpTools | None":
    if not function.is_mcp:
        return None
    from aifn.remote.mcp import server_of  # Most runs have no server.

    return server_of(function)


def note_use(function: HostedFunction, verdict: Verdict, users: "dict[McpTools, str]") -> None:
    """Keep a function's server, if it has one, and the revision under which it is to be called."""
    server = _server_of(function)
    if server:
        users[server] = verdict.location
    if server and server.revision:
        name = function.target.removesuffix(function.name).rstrip(".:")
        verdict.revisions[name] = [server.revision]
        verdict.turns = max(verdict.turns, server.turns)


def _server_for(step: Step, opened: CaseScope) -> "McpTools | None":
    """Find a step's server, if it is in another process. A tool yet to appear has its siblings'."""
    siblings = (f for t, f in opened.items() if step.tool.startswith(t.removesuffix(f.name)))
    function = opened[step.tool] if step.tool in opened else next(siblings, None)
    return _server_of(function) if function and function.is_remote else None


def _needs_server(key: str, step: Step) -> MistakeError:
    return MistakeError(
        step.node.line,
        f"`{key}` needs an MCP server in a process of its own, and {step.tool} has none; "
        "start one with --mcp NAME=COMMAND, or with the setting `mcp`",
    )


def restart(steps: list[Step], opened: CaseScope) -> None:
    """Stop the servers of these steps, of which there must be one. The next call starts each."""
    found = {_server_for(step, opened): step for step in steps}
    servers = {server: step for server, step in found.items() if server}
    if not servers:
        raise _needs_server("restart", steps[0])
    for step in (step for server, step in servers.items() if not server.has_process):
        raise MistakeError(step.node.line, f"cannot restart {step.tool}: it {_NEEDS_COMMAND}")
    with Exchange() as exchange:
        for server in servers:
            server.restart()
    if exchange.breaches:
        raise breach(exchange.breaches)


class Watch:
    """Gathers what a step's server reports from now on, or since it has just been restarted."""

    def __init__(self, step: Step, opened: CaseScope, last_call: float | None) -> None:
        """`last_call` is when the call before this one ended. After a restart there is none."""
        server = _server_for(step, opened)
        if server is None:
            raise _needs_server(next(iter(step.reports)), step)
        self.step = step
        self._lateness = min(step.timeout or _LATE_SECONDS, _LATE_SECONDS)
        if last_call is not None:  # What an earlier call has caused must not count for this one.
            time.sleep(max(_PAUSE, last_call + self._lateness - time.monotonic()))
        self._read = server.watch(from_start=last_call is None)
        for key in step.reports.keys() - self._read().keys():
            fault = f"cannot see `{key}` of {step.tool}: it {_NEEDS_COMMAND}"
            raise MistakeError(step.reports[key].line, fault)

    def until(self, judge: Callable[[dict[str, Any]], Failure | None]) -> Failure | None:
        """Judge what has come, again and again for a while, since more may be on its way."""
        deadline = time.monotonic() + (self.step.timeout or _LONGEST_WAIT)
        # Only a matcher can rule something out, and so stop holding when more comes.
        if any(node.has_markers for node in self.step.reports.values()):
            time.sleep(self._lateness)
        while True:
            self._judge, self._seen = judge, self._read()
            failure = judge(self._seen)
            if failure is None or time.monotonic() >= deadline:
                return failure
            time.sleep(_PAUSE)

    def judge_again(self, others: Collection["Watch"]) -> Failure | None:
        """Count the notifications that have come since, unless another step has expected them."""
        seen = self._seen.get("notified", [])
        came = (
            m for m in self._read().get("notified", [])[len(seen) :] if _LATE.match(m["method"])
        )
        late = [message for message in came if not any(each._expects(message) for each in others)]
        failure = self._judge_by([*seen, *late]) if late else None
        return failure and replace(failure, message=f"{failure.message}; {_CAME_LATE}")

    def _expects(self, message: dict[str, Any]) -> bool:
        """It does if it cannot do without that message, or without one of several like it."""
        seen = self._seen.get("notified", [])
        if not any(each is message for each in seen):
            return False
        unlike = [each for each in seen if each["method"] != message["method"]]
        is_enough = self._judge_by(unlike) and not self._judge_by([*unlike, message])
        return bool(is_enough or self._judge_by([each for each in seen if each != message]))

    def _judge_by(self, notified: list[Any]) -> Failure | None:
        return self._judge(self._seen | {"notified": notified})
