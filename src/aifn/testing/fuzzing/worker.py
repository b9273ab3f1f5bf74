"""The child process that loads the tools and makes the calls of one sequence."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from aifn.common.errors import AifnError, Problem
from aifn.common.secrets import Secrets
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.supervisor import Link
from aifn.console.terminal import Printed
from aifn.functions.declaration import shape_of
from aifn.host.hosted import HostedFunction
from aifn.remote.mcp_functions import McpTool
from aifn.testing.cases.reader import CaseFile
from aifn.testing.fuzzing.endings import Endings
from aifn.testing.fuzzing.model import Answer, Arguments, FuzzedTool
from aifn.testing.fuzzing.sandbox import Sandbox
from aifn.testing.fuzzing.source import ToolCode
from aifn.testing.matching.values import Values
from aifn.testing.projects import discover

_MOST_SEEDS = 5


class Catalog(NamedTuple):
    """The tools of the targets."""

    tools: list[FuzzedTool]
    named: set[str]
    """The targets of those that the user named one by one."""
    undescribed: list[Problem]


class Describe(NamedTuple):
    """Asks for the `Catalog`."""


class MakeCall(NamedTuple):
    """Asks for a call, and its `Answer`."""

    target: str
    arguments: Arguments
    timeout: float


def serve(targets: list[str], sandbox: Sandbox, link: Link) -> None:
    """Answer the parent's requests until it sends `None`."""
    sandbox.enter()
    console, printed = link.new_console(), Printed()
    console.folder = sandbox.start
    with (
        console.stopper,
        console.worker,
        contextlib.closing(console.resources),
        printed.capturing(),
    ):
        worker = _Worker(console, targets)
        for request in iter(link.receive, None):
            link.send(worker.catalog() if isinstance(request, Describe) else worker.call(request))
            printed.take()


class _Worker:
    def __init__(self, console: CommandConsole, targets: list[str]) -> None:
        self._console = console
        host = console.host
        tools = host.tools_of(targets or [*host.settings.tools, *host.configured_namespaces()])
        found = map(host.targets.find, targets)
        self._named = {each.tools[0].target for each in found if each.is_single}
        self._built = {each.tool.target: each for each in host.own_scope.build(tools)}
        self._code: dict[str, ToolCode] = {}
        self._endings = Endings()

    def catalog(self) -> Catalog:
        tools, undescribed = [], []
        for target, built in self._built.items():
            if isinstance(built.outcome, AifnError):
                undescribed.append(Problem(target, str(built.outcome)))
            else:
                tools.append(self._describe(built.outcome))
        return Catalog(tools, self._named, undescribed)

    def _describe(self, function: HostedFunction) -> FuzzedTool:
        code, root = self._code_of(function), self._console.host.settings.root
        return FuzzedTool(
            function.target,
            function.name,
            function.description,
            function.json_schema,
            function.read_only,
            function.requires_approval,
            checks_own_arguments=function.python_signature is None,
            is_served=function.is_mcp,
            is_idempotent=getattr(function.find(McpTool), "is_idempotent", False),
            file=code.file,
            lines=frozenset(code.lines()),
            constants=tuple(code.constants()),
            saved_arguments=tuple(saved_arguments(root, function, self._console.secrets)),
        )

    def _code_of(self, function: HostedFunction) -> ToolCode:
        if function.target not in self._code:
            self._code[function.target] = ToolCode(function)
        return self._code[function.target]

    def call(self, request: MakeCall) -> Answer:
        console, function = self._console, self._built[request.target].unwrap()
        try:
            with (
                console.stopper.attempt(),
                self._code_of(function).tracing() as lines,
                self._endings.watching(),
            ):
                outcome = console.call_unattended(function, request.arguments, request.timeout)
        except Failure as failure:
            return Answer("hang", failure=console.failure_of(failure))
        answer = self._endings.answer(outcome)
        answer.lines = frozenset(lines)
        return answer


def saved_arguments(root: Path, function: HostedFunction, secrets: Secrets) -> list[Arguments]:
    """List some arguments that the project's cases give to a tool of this name."""
    found = []
    for file in discover([root]).files:
        with contextlib.suppress(AifnError):
            for case in CaseFile.read(file).cases:
                values = Values(secrets, dict(case.variables))
                for step in case.steps:
                    is_known = step.variables <= case.variables.keys()
                    is_own = step.tool.replace(":", ".").endswith(f".{function.name}")
                    if is_own and is_known and step.expects not in ("refused", "raises"):
                        found.append(values.arguments(step.args, shape_of(function)))
    return found[:_MOST_SEEDS]
