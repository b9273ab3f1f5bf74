"""Keeping calls as a case, with all the settings that they were made under."""

import contextlib
import copy
import re
import textwrap
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from aifn.common.secrets import MASK
from aifn.common.wording import JsonPath, format_path, join
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.outcome import Outcome, ResultPart
from aifn.console.output import CASE_SUFFIXES, make_way_for, write_whole
from aifn.console.protocol import Console
from aifn.functions.base import AIFunction, DelegatingAIFunction
from aifn.functions.declaration import shape_of
from aifn.functions.exchange import CrashError
from aifn.functions.inputs import CancellationToken
from aifn.functions.results.result_type import any_to_json
from aifn.host.hosted import HostedFunction
from aifn.host.settings import Settings
from aifn.schema.shape import Shape
from aifn.testing.cases.expectations import message_of, refused_by_server, type_name_of
from aifn.testing.cases.model import TABLES
from aifn.testing.cases.reader import CaseFile
from aifn.testing.cases.redact import SECRET, Redactor, Volatile
from aifn.testing.matching.comparison import opened
from aifn.testing.matching.values import ANYTHING
from aifn.testing.projects import ProjectPaths, shown, warn_of_unused_guards
from aifn.testing.yaml import dump, edit
from aifn.testing.yaml.dump import Verbatim
from aifn.testing.yaml.parse import NUMBER, MistakeError

_LONGEST_NAME = 70


class _Captures:
    """The parts of results that later calls were given, each with a name for its variable."""

    def __init__(self, outcomes: list[Outcome]) -> None:
        self._outcomes = outcomes
        self._names: dict[ResultPart, str] = {}
        for source in (s for each in outcomes for s in each.sources.values()):
            if source.outcome in outcomes and source not in self._names:
                self._names[source] = self._new_name(source)

    def _new_name(self, source: ResultPart) -> str:
        keys = [step for step in source.path if isinstance(step, str)]
        stem = re.sub(r"\W+|^(?=\d|$)", "_", keys[-1] if keys else source.outcome.function.name)
        return dump.unused_name(stem, ("tmp", *self._names.values()))

    def with_variables(self, outcome: Outcome) -> dict[str, Any]:
        """Return a call's arguments, with `!var` for each part that an earlier step captures."""
        return self._replaced(outcome, lambda name: Verbatim(f"!var {name}"))

    def typed_arguments(self) -> list[dict[str, Any]]:
        """Return the arguments of all the calls, without the parts that are captured."""
        return [self._replaced(outcome, str) for outcome in self._outcomes]

    def _replaced(self, outcome: Outcome, write: Any) -> dict[str, Any]:
        arguments = copy.deepcopy(outcome.arguments)
        for (*steps, last), source in outcome.sources.items():
            if source in self._names:
                _part_at(tuple(steps), arguments)[last] = write(self._names[source])
        return arguments

    def of_step(self, outcome: Outcome) -> dict[str, tuple[JsonPath, Any]]:
        """Return the path and the value of each variable that a step has to capture."""
        own = ((name, each.path) for each, name in self._names.items() if each.outcome is outcome)
        return {name: (path, _part_at(path, outcome.value)) for name, path in own}


def _part_at(path: JsonPath, value: Any) -> Any:
    """Follow a path that is known to lead somewhere."""
    for step in path:
        value = opened(value)
        value = value[step if isinstance(value, list) else str(step)]
    return value


class Saver:
    """Adds cases to one file. It checks the file at once, while no call's outcome can be lost."""

    def __init__(self, console: CommandConsole, path: Path) -> None:
        self._console = console
        self._path = console.folder / path.expanduser()
        self._project = ProjectPaths.of(self._path, console.folder)
        make_way_for(self._path)
        self._file = CaseFile.read(self._path)
        warn_of_unused_guards(console, self._path.parent)

    def save(
        self, outcomes: list[Outcome], settings: Settings, name: str | None, timeout: float | None
    ) -> None:
        """Add one case, with a step for each outcome, and say what the user has yet to do."""
        redactor = Redactor(self._console.secrets)
        targets = [outcome.function.target for outcome in outcomes]
        saved_settings = settings_to_save(self._console, self._project, settings, targets, redactor)
        captured = _Captures(outcomes)
        volatile = Volatile(
            [repr([settings.context, settings.overridden_by("bind")]), captured.typed_arguments()]
        )
        steps = [self._step(o, redactor, captured, volatile) for o in outcomes]
        case: dict[str, Any] = {"name": name or _name_for(outcomes[-1], steps[-1])}
        if timeout:
            saved_settings["timeout"] = Verbatim(f"{timeout:.12g}")
        if len(steps) > 1:
            case |= saved_settings | {"steps": steps}
        else:
            case |= {"tool": steps[0]["tool"]} | saved_settings | steps[0]
        append_case(self._path, case, self._file)
        self._console.terminal.note(f"saved {case['name']!r} to {shown(self._path)}")
        for advice in self._advice(outcomes, redactor, volatile):
            self._console.terminal.tell(advice, "note")

    def _step(
        self, outcome: Outcome, redactor: Redactor, captured: _Captures, volatile: Volatile
    ) -> dict[str, Any]:
        shape = shape_of(outcome.function)
        step: dict[str, Any] = {"tool": self._project.portable(outcome.function.target)}
        arguments = captured.with_variables(outcome)
        if arguments:
            step["args"] = dump.with_type_tags(redactor.arguments(arguments, shape), shape)
        if outcome.answers:
            step["answers"] = redactor.arguments(outcome.answers, ANYTHING)
        step |= self._expectation(outcome, redactor, volatile)
        for name, (path, value) in captured.of_step(outcome).items():
            step.setdefault("capture", {})[name] = format_path(path) or "."
            if isinstance(value, str):
                volatile.captured[value] = name
        return step

    def _expectation(
        self, outcome: Outcome, redactor: Redactor, volatile: Volatile
    ) -> dict[str, Any]:
        """Give the key and value that expect this outcome. A call that hung has none."""
        failure = outcome.failure
        if failure is None or outcome.breaks_schema:
            earlier = len(redactor.masked)
            value = redactor.result(outcome.value)
            if "result" in redactor.masked[earlier:]:  # It is text, of which a part can be kept.
                part = self._stable_part(str(outcome.value), volatile)
                if len(part.strip()) > 3:
                    return {"contains": part}
            return {"returns": volatile.replace(dump.with_type_tags(value, outcome.result_shape))}
        problems = failure.problems if outcome.is_refused else refused_by_server(outcome)
        if problems:
            paths = list(dict.fromkeys(problem.path for problem in problems))
            return {"refused": paths if len(paths) > 1 else paths[0]}
        if failure.kind == "tool" and failure.exception:
            message = message_of(failure.exception)
            part = self._stable_part(message, volatile).strip()
            if part != message.strip():
                advice = f"of the error's message, only {part!r} is expected"
                self._console.terminal.tell(advice, "note")
            return {"raises": f"{type_name_of(failure.exception)}: {part}".removesuffix(": ")}
        return {}

    def _stable_part(self, text: str, volatile: Volatile) -> str:
        parts = re.split(rf"{re.escape(MASK)}|\n", self._console.secrets.conceal(text))
        return max(map(volatile.stable_part, parts), key=len)

    def _advice(
        self, outcomes: list[Outcome], redactor: Redactor, volatile: Volatile
    ) -> Iterable[str]:
        if volatile.replaced:
            loosened = join(volatile.replaced, "and", most=len(volatile.replaced))
            yield f"saved {loosened}, since such values vary from run to run"
        if redactor.masked:
            places = join(redactor.masked, "and", most=len(redactor.masked))
            hint = "if it is no secret, add its name to the setting `not-secret`"
            yield f"{places} may be secret, so its value is not saved or checked; {hint}"
        called = (o.function for o in outcomes if o.function.is_mcp or not o.is_refused)
        if any(function.requires_approval for function in called):
            yield "approval is never saved; the case fails until you add `approve: true` to it"
        if any(o.function.is_mcp and o.is_refused for o in outcomes):
            yield "aifn refused these arguments; the case sends them, for the server to refuse"
        if any(isinstance(o.failure and o.failure.exception, CrashError) for o in outcomes):
            yield "the server's error looks like a crash, and the case now expects it"
        if redactor.unset:
            names = join(redactor.unset, "and")
            yield f"secrets are never saved; the case fails until you set {names}"
        if not self._path.name.endswith(CASE_SUFFIXES):
            yield f"only files called *{CASE_SUFFIXES[0]} are found without being named"


def append_case(path: Path, case: dict[str, Any], known: CaseFile | None = None) -> None:
    """Add a case to the file as it is now. Its name gets a number if it is taken."""
    try:
        CaseFile(path, edit.with_entry(CaseFile(path, b""), case))
    except MistakeError:
        fault = "YAML cannot hold a key of over 1,000 characters, or half a surrogate pair"
        raise Failure("output", f"this call was not saved, since {fault}") from None
    with edit.writing(path):
        file = CaseFile.read(path, known)
        case["name"] = dump.unused_name(case["name"], {c.name for c in file.cases}, "{} ({})")
        if any(_would_change(key, case) for key in file.defaults):
            case = {"name": case["name"], "defaults": False} | case
        write_whole(path, edit.with_entry(file, case))


def _would_change(default: str, case: dict[str, Any]) -> bool:
    """Return whether a key of `defaults` could make a case test something else than was saved."""
    is_overruled = default in case and default not in (*TABLES, "env")
    return not is_overruled and default not in ("tool", "approve", "timeout")


def settings_to_save(
    console: CommandConsole,
    project: ProjectPaths,
    settings: Settings,
    targets: list[str],
    redactor: Redactor,
) -> dict[str, Any]:
    """Give the settings that bear on these tools, the configured ones too: those may change."""
    with console.in_start_folder():
        scope = console.new_host(settings).own_scope
        with contextlib.ExitStack() as undo:
            undo.callback(scope.restore)
            built = [scope.build_one(scope.host.one_tool(target, scope)) for target in targets]
    taken = (o for o in settings.overrides[::-1] if any(scope.takes(b, o) for b in built))
    overrides = {override.key: override for override in taken}.values()  # The one that wins.
    shapes, portable = _hidden_shapes([each.unwrap() for each in built]), project.portable

    def conceal(name: str, value: Any) -> Any:
        return redactor.setting(name, any_to_json(value), shapes.get(name, ANYTHING))

    found = {
        "profile": settings.profile,
        "binder": settings.binders,
        "arg-marshaller": settings.arg_marshaller,
        "result-marshaller": settings.result_marshaller,
        "plugin": [*map(portable, settings.plugins)],
        "mcp-config": [*map(project.from_root, settings.mcp_configs)],
        "disable": settings.disabled,
        "limit": settings.limits,
        "config": {
            plugin: {key: redactor.arguments(text, ANYTHING, key) for key, text in table.items()}
            for plugin, table in settings.plugin_flags.items()
        },
        "message": [{role: console.secrets.conceal(text)} for role, text in settings.messages],
        "option": redactor.arguments(any_to_json(settings.options), ANYTHING),
        "bind": {o.key: conceal(o.key, o.value) for o in overrides if o.setting == "bind"},
        "provide": {o.key: portable(o.value) for o in overrides if o.setting == "provide"},
        "patch": {o.key: portable(o.value) for o in overrides if o.setting == "patch"},
        "context": {k: _unquoted(conceal(k, v)) for k, v in settings.context.items()},
    }
    return {key: value for key, value in found.items() if value}


def _hidden_shapes(functions: list[HostedFunction]) -> dict[str, Shape]:
    """Mark the hidden parameters of a secret type, by their names and their context keys."""
    names = []
    for binding in (b for function in functions for b in function.injected_parameters.values()):
        kind = typing.get_origin(binding.parameter.value_type) or binding.parameter.value_type
        if hasattr(kind, "get_secret_value"):
            names += [binding.parameter.name, getattr(binding.source, "key", None)]
    return {name: SECRET for name in names if name}


def _unquoted(value: Any) -> Any:
    """The context is text whichever way it is written, so a number there needs no quotes."""
    return dump.Verbatim(value) if isinstance(value, str) and NUMBER.fullmatch(value) else value


def _name_for(outcome: Outcome, step: dict[str, Any]) -> str:
    given = step.get("args", {}).items()
    words = [f"{k}={v}" for k, v in given if isinstance(v, str | int | float) and len(str(v)) < 30]
    return textwrap.shorten(
        " ".join([outcome.function.name, *words]), _LONGEST_NAME, placeholder=" …"
    )


class CaseRecorder:
    """Records calls of a console's functions, and adds them to a case file."""

    def __init__(self, console: Console, path: Path) -> None:
        self._console = CommandConsole.of(console)
        self._saver = Saver(self._console, path)
        self._outcomes: list[Outcome] = []

    def recording(self, function: AIFunction) -> AIFunction:
        """Wrap one of `console.host.functions(...)`, so that its calls are recorded."""
        return _Recording(function, self._console, self._outcomes)

    def save(self) -> None:
        """Add the recorded calls to the file.

        Each becomes a case. If one may have changed some state, they become the steps of one case.
        """
        outcomes = [outcome for outcome in self._outcomes if outcome.can_be_saved]
        self._outcomes.clear()
        are_apart = all(each.function.read_only or each.is_refused for each in outcomes[:-1])
        for steps in [[outcome] for outcome in outcomes] if are_apart else [outcomes]:
            self._saver.save(steps, self._console.host.settings, None, None)


class _Recording(DelegatingAIFunction):
    def __init__(self, inner: AIFunction, console: CommandConsole, outcomes: list[Outcome]) -> None:
        super().__init__(inner)
        hosted = inner.find(HostedFunction)
        if hosted is None:
            raise TypeError("only a host's function can be recorded, since a case names its target")
        self._hosted, self._console, self._outcomes = hosted, console, outcomes

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        outcome = Outcome(self._hosted, copy.deepcopy(dict(arguments or {})))
        self._console.secrets.note(arguments)
        await self._console.observe(outcome, super().invoke(arguments, cancellation=cancellation))
        self._console.warn_of_breaches(outcome.exchange)
        if isinstance(outcome.error, Exception | SystemExit | None):  # Or it was cancelled.
            self._outcomes.append(outcome)
        return outcome.unwrap()
