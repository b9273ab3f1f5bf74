"""Case files as pytest collects and runs them."""

import contextlib
import functools
import json
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

import pytest

from aifn.console.console import Console
from aifn.console.failures import Failure
from aifn.console.process import failing_exit
from aifn.console.terminal import Terminal, as_text
from aifn.functions.secrets import Secrets
from aifn.testing.cases import reports
from aifn.testing.cases.model import Case
from aifn.testing.cases.reader import read_case_file
from aifn.testing.cases.running import CaseRunner
from aifn.testing.cases.values import ANYTHING, Values
from aifn.testing.cases.verdicts import Verdict
from aifn.testing.pytest_support.session import request_of

CASE = pytest.StashKey[Case]()
VERDICT = pytest.StashKey[Verdict]()
_ENGINE = pytest.StashKey["_Engine"]()


class CaseModule(pytest.Module):
    """A case file, as a module with one test function for each case.

    Only real test functions get fixtures, and only in a module can those have module scope.
    """

    def _getobj(self) -> types.ModuleType:
        module = types.ModuleType(self.path.name.replace(".", "_"))
        module.__file__ = str(self.path)
        return module

    def collect(self) -> Iterator[pytest.Item]:
        try:
            cases = read_case_file(self.path, must_exist=True).cases
        except Failure as failure:
            raise self.CollectError(as_text(failure.message)) from None
        _engine_of(self.config).cases += cases
        for case in cases:
            name = as_text(" ".join(case.name.split()))
            yield from self._items(
                case, name if not hasattr(self.obj, name) else _unique(name, case)
            )

    def _items(self, case: Case, name: str) -> Iterator[pytest.Item]:
        def test(request: pytest.FixtureRequest) -> None:
            _engine_of(request.config).run(case, request)

        vars(test).update(__test__=True, pytestmark=[*_marks(case)])
        setattr(self.obj, name, test)
        for item in self.ihook.pytest_pycollect_makeitem(collector=self, name=name, obj=test):
            place = self.path, case.line - 1, case.name + item.name.removeprefix(name)
            item.reportinfo = functools.partial(tuple, place)  # Not where `test` is defined.
            item.extra_keyword_matches.update(step.tool for step in case.steps)
            item.stash[CASE] = case
            yield item

    def setup(self) -> None:
        """Make the file's project importable before any fixture tries to patch its modules."""
        _engine_of(self.config).runner_for(self.session).hosts.enter_project_of(self.path)


def _marks(case: Case) -> Iterator[pytest.MarkDecorator]:
    for name, node in case.marks.items():
        given = Values(Secrets()).of(node, ANYTHING) if node else []
        mark = getattr(pytest.mark, name)
        if isinstance(given, dict):
            yield mark.with_args(**given)
        else:
            yield mark.with_args(*(given if isinstance(given, list) else [given]))
    if case.skip:  # As a mark, so that no fixture is set up.
        yield pytest.mark.skip(reason=case.skip)
    if case.fixtures:
        yield pytest.mark.usefixtures(*case.fixtures)


def _unique(name: str, case: Case) -> str:
    return f"{name} (line {case.line})"


class _Engine:
    """The one `CaseRunner` of a pytest process, and the plugin that watches over its cases."""

    def __init__(self, config: pytest.Config) -> None:
        self.cases: list[Case] = []
        self._request = request_of(config)
        self._runner: CaseRunner | None = None
        self._late_failure: Failure | None = None
        capture = config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            self._real_stderr = os.dup(2)
        config.add_cleanup(lambda: os.close(self._real_stderr))
        folder, flags = config.invocation_params.dir, self._request.options.flags
        self._console = Console.as_guest(_CapturedTerminal(), folder, flags, self._real_stderr)
        self._console.tool_thread.worker.loop  # noqa: B018 - Made before a fixture can forbid sockets.
        config.add_cleanup(self._console.end_children)
        config.add_cleanup(self._console.tool_thread.worker.__exit__)
        config.add_cleanup(self._console.resources.close)

    def runner_for(self, session: pytest.Session) -> CaseRunner:
        if self._runner is None:
            selected = [item.stash[CASE] for item in session.items if CASE in item.stash]
            self._runner = CaseRunner(self._console, self.cases, selected, self._request.options)
        return self._runner

    def run(self, case: Case, request: pytest.FixtureRequest) -> None:
        __tracebackhide__ = True
        is_timed = self._request.options.timeout or any(step.timeout for step in case.steps)
        with (
            self._console.keeping_time() if is_timed else contextlib.nullcontext(),
            pytest.MonkeyPatch.context() as patch,
        ):
            patch.setattr(os, "_exit", failing_exit(self._real_stderr))
            verdict = self.runner_for(request.session).run(case, request.getfixturevalue)
        request.node.stash[VERDICT] = verdict
        if verdict.status == "xfailed":
            pytest.xfail(verdict.reason)
        if verdict.failure and verdict.failure.kind == "interrupted":
            raise KeyboardInterrupt
        if verdict.failure and verdict.failure.culprit and request.config.getoption("usepdb"):
            raise verdict.failure.culprit  # So that the debugger opens in the tool.
        if verdict.failure:
            text = f"{reports.with_details(verdict, verdict.failure)}\n\n{verdict.location}"
            pytest.fail(as_text(text), pytrace=False)

    def _note_change(self) -> None:
        if self._runner:
            self._runner.hosts.note_change()

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self) -> None:
        self._note_change()

    def pytest_fixture_post_finalizer(self) -> None:
        self._note_change()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> Any:
        if CASE not in item.stash:
            self._note_change()
        try:
            return (yield)
        finally:
            if nextitem is None and self._runner:
                self._late_failure = self._runner.finish()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        if config.getoption("aifn_channel"):
            done, selects = set(self._request.done), self._request.options.selects
            cases = (item for item in items if CASE in item.stash and item.nodeid not in done)
            items[:] = [item for item in cases if selects(item.stash[CASE])]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Any:
        """Put a case's verdict in its report, which reaches the main process under xdist too."""
        report = yield
        if self._late_failure and not report.failed:  # Not raised, or an xfail mark would hide it.
            report.outcome = "failed"
            report.longrepr = as_text(self._console.conceal(self._late_failure.message))
            vars(report).pop("wasxfail", None)
        if CASE in item.stash:
            secrets = self._console.secrets
            report.sections = [(title, secrets.conceal(text)) for title, text in report.sections]
            if report.when == "call" and VERDICT in item.stash:
                printed = report.capstdout + report.capstderr + report.caplog
                item.stash[VERDICT].keep_printed(printed, secrets)
                # As ASCII text, since xdist cannot send half a surrogate pair.
                report.aifn_verdict = json.dumps(item.stash[VERDICT].to_json())
        return report


def _engine_of(config: pytest.Config) -> _Engine:
    if _ENGINE not in config.stash:
        config.stash[_ENGINE] = _Engine(config)
        config.pluginmanager.register(config.stash[_ENGINE])
    return config.stash[_ENGINE]


class _CapturedTerminal(Terminal):
    """Writes to standard error as it is at the moment, which pytest replaces from test to test."""

    def __init__(self) -> None:
        super().__init__(sys.stdout, sys.stderr)

    def tell(self, message: str, label: str | None = None) -> None:
        Terminal.as_it_is().tell(message, label)
