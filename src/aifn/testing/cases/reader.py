"""Reading a case file: finding its mistakes before anything runs, and naming its cases."""

import contextlib
import functools
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from aifn.common.secrets import SHORTEST, SecretNames, Secrets
from aifn.common.user_code import read
from aifn.common.wording import join
from aifn.console.failures import Failure
from aifn.console.stopping import checked_timeout
from aifn.functions.base import AIFunction
from aifn.functions.declaration import shape_of
from aifn.host.settings import may_set, project_files, secret_names_in
from aifn.schema.shape import Shape
from aifn.testing.cases import keys
from aifn.testing.cases.model import (
    LISTS,
    NAMES,
    TABLES,
    Capture,
    Case,
    Step,
    in_groups,
    messages_of,
)
from aifn.testing.matching.comparison import Comparison, Pattern, read_pattern
from aifn.testing.matching.values import (
    ANYTHING,
    KnownVariables,
    Values,
    tolerance_of,
    variables_in,
    variables_of,
)
from aifn.testing.projects import shown
from aifn.testing.yaml.parse import (
    Document,
    MistakeError,
    Node,
    items_of,
    members_of,
    mistakes_at,
    tagged_in,
    text_of,
    texts_of,
    typed_text,
)

_LONGEST_LABEL = 40

_TAKE_FIXTURES = ("provide", "patch", "bind", "context")
_PASSED_TO_STEPS = {*keys.INHERITED, *keys.OF_CALL}
_TABLES = (*TABLES, "env")
_RIVALS = {"bind": "provide", "provide": "bind"}
_SECRET_ANNOTATION = re.compile(rb"\b(\w++):(?:[^:=\n]*\[\s*)?[^:=\n]*\bSecret(?:Str|Bytes|\[)")
_BOOLEAN = Shape.of({"type": "boolean"})


class CaseFile(Document):
    """A file and its cases, with one case for each row of `each`."""

    kind, version, list_key = "a case file", keys.VERSION, "cases"

    def __init__(self, path: Path, data: bytes) -> None:
        super().__init__(path, data)
        top = self.top_level("defaults")
        self.defaults = _defaults(top["defaults"], path) if "defaults" in top else {}
        listed = top.get("cases")
        nodes = [] if listed is None or listed.is_empty else items_of(listed, "cases")
        self.cases = [row for node in nodes for row in _rows(_case(self, node))]
        by_name: dict[str, list[Case]] = {}
        for case in self.cases:
            by_name.setdefault(case.name, []).append(case)
            case.file_cases = by_name


def _defaults(node: Node, file: Path) -> dict[str, Node]:
    known = [key for key in _keys_for(node, file) if key not in keys.NO_DEFAULT]
    defaults = {} if node.is_empty else members_of(node, "defaults", known)
    _check_settings(defaults)
    return defaults


def _with_defaults(own: dict[str, Node], defaults: dict[str, Node]) -> dict[str, Node]:
    """Tables combine name by name, so that a case that adds one fake keeps the others."""
    if own.keys() & keys.EXPECTATIONS:
        defaults = {key: node for key, node in defaults.items() if key not in keys.EXPECTATIONS}
    members = defaults | own
    for key in defaults.keys() & _TABLES:
        taken = _table(own, _RIVALS.get(key, key))
        kept = {name: node for name, node in _table(defaults, key).items() if name not in taken}
        members[key] = _holding(members[key], kept | _table(own, key))
    return members


def _table(members: dict[str, Node], key: str) -> dict[str, Node]:
    return (members[key].members or {}) if key in members else {}


def _holding(node: Node, members: dict[str, Node]) -> Node:
    return replace(node, members=members, has_markers=any(m.has_markers for m in members.values()))


def _check_settings(members: dict[str, Node]) -> None:
    for key, value in members.items():
        if key == "message":
            messages_of(value)
        elif key in NAMES:
            text_of(value, key)
        elif key in LISTS or key == "fixtures":
            texts_of(value, key)
        elif key in _TABLES and (value.members is None or value.marker):
            raise MistakeError(value.line, f"{key} must be a mapping of names to values")


def _case(document: CaseFile, node: Node) -> Case:
    file = document.path
    own = members_of(node, "a case", _keys_for(node, file))
    _check_settings(own)
    for key in own:
        if "steps" in own and key in keys.OF_CALL:
            raise MistakeError(own[key].line, f"in a case with steps, {key} belongs to a step")
    defaults = document.defaults if _boolean(own, "defaults", unset=True) else {}
    members = _with_defaults(own, defaults) if defaults else own
    steps = _steps(members, "steps", _PASSED_TO_STEPS) or [_step(node, members)]
    return Case(
        file,
        document.text,
        _holding(node, members) if defaults else node,
        name=text_of(members["name"], "name") if "name" in members else steps[-1].tool,
        members=members,
        steps=steps,
        teardown=_steps(members, "teardown", keys.INHERITED),
        skip=_reason(members, "skip"),
        xfail=_reason(members, "xfail"),
        restarts=_boolean(members, "restart"),
        files=_folder(members["files"], file) if "files" in members else None,
    )


def _keys_for(case: Node, file: Path) -> Collection[str]:
    """List the keys that a case may have.

    Loading a plugin of the project's own would run the user's code too soon. So where there is one,
    an unknown key is refused only when the case runs.
    """
    written = case.members or {}
    unknown = [key for key in written if key.replace("_", "-") not in keys.OF_CASE]
    if not unknown:
        return keys.OF_CASE
    known = [*keys.OF_CASE, *keys.of_installed_plugins()]
    if set(unknown) <= set(known):
        return known
    is_configured = any(may_set(each, "plugin") for each in project_files(file.absolute().parent))
    return known + unknown if is_configured or "plugin" in written else known


def _steps(holder: dict[str, Node], key: str, passed_on: Collection[str]) -> list[Step]:
    """Read a list of steps, each with those keys of the holder that are `passed_on`."""
    if key not in holder:
        return []
    listed = items_of(holder[key], key)
    if not listed:
        raise MistakeError(holder[key].line, f"{key} is empty")
    inherited = {name: node for name, node in holder.items() if name in passed_on}
    steps: list[Step] = []
    for node in listed:
        if key != "together" and "together" in (node.members or ()):
            group = inherited | members_of(node, "a step with `together`", keys.OF_GROUP)
            together = _steps(group, "together", {*passed_on, "restart"})
            steps += (replace(step, group=node) for step in together)
        else:
            own = members_of(node, "a step", keys.OF_STEP)
            steps.append(_step(node, _with_defaults(own, inherited)))
    return steps


def _step(node: Node, members: dict[str, Node]) -> Step:
    if "tool" not in members:
        raise MistakeError(node.line, "the key `tool` is missing")
    expects = [key for key in keys.EXPECTATIONS if key in members]
    if len(expects) > 1:
        raise MistakeError(members[expects[1]].line, f"expect only one of {join(expects, 'and')}")
    args = members.get("args")
    if args and args.members is None and not args.is_empty and args.marker != "var":
        raise MistakeError(args.line, "args must be a mapping of names to values")
    for key in ("capture", "max-tokens"):
        if key in members and expects in (["refused"], ["raises"]):
            fault = f"{key} needs a result, so it cannot go with {expects[0]}"
            raise MistakeError(members[key].line, fault)
    return Step(
        node,
        tool=text_of(members["tool"], "tool"),
        args=args,
        expects=expects[0] if expects else None,
        expected=members[expects[0]] if expects else None,
        comparison=Comparison(
            _patterns(members["ignore"]) if "ignore" in members else [],
            tolerance_of(members["tolerance"]) if "tolerance" in members else None,
            is_subset="returns" not in members,
        ),
        timeout=_timeout(members["timeout"]) if "timeout" in members else None,
        approve=_boolean(members, "approve"),
        captures=_captures(members["capture"]) if "capture" in members else {},
        reply=members.get("reply"),
        answers=items_of(members["answers"], "answers") if "answers" in members else [],
        reports={key: members[key] for key in keys.REPORTS if key in members},
        restarts=_boolean(members, "restart"),
        max_tokens=_count(members["max-tokens"]) if "max-tokens" in members else None,
    )


def _count(node: Node) -> int:
    text = text_of(node, "max-tokens")
    if not re.fullmatch("[0-9]{1,12}", text):
        raise MistakeError(node.line, "max-tokens takes a whole number, such as 2000")
    return int(text)


def _captures(node: Node) -> dict[str, Capture]:
    if not node.members or "tmp" in node.members:
        fault = "`capture` must be a mapping such as {order: id}, without the name tmp"
        raise MistakeError(node.line, fault)
    with mistakes_at(node):
        return {name: _capture(value) for name, value in node.members.items()}


def _capture(node: Node) -> Capture:
    is_regex = node.marker == "regex"
    text = text_of(replace(node, marker=None) if is_regex else node, "a capture")
    return Capture.read(text, is_regex=is_regex)


def _reason(members: dict[str, Node], key: str) -> str:
    if key not in members:
        return ""
    text = text_of(members[key], key)
    value = typed_text(text[:20], _BOOLEAN)
    return "" if value is False else "no reason was given" if value is True else text


def _folder(node: Node, file: Path) -> Path:
    folder = file.parent / text_of(node, "files").replace("\\", "/")
    if not folder.is_dir():
        raise MistakeError(node.line, f"files names {shown(folder)}, which is not a folder")
    return folder


def _patterns(node: Node) -> list[Pattern]:
    with mistakes_at(node):
        return [each for text in texts_of(node, "ignore") for each in read_pattern(text)]


def _timeout(node: Node) -> float | None:
    try:
        return checked_timeout(text_of(node, "timeout"), "timeout")
    except Failure as failure:
        raise MistakeError(node.line, failure.message) from None


def _boolean(members: dict[str, Node], key: str, *, unset: bool = False) -> bool:
    if key not in members:
        return unset
    value = typed_text(text_of(members[key], key)[:20], _BOOLEAN)
    if not isinstance(value, bool):
        raise MistakeError(members[key].line, f"{key} takes true or false")
    return value


def _checked(case: Case) -> Case:
    if "xfail" in case.marks:  # pytest's would also cover a tool that cannot be loaded.
        raise MistakeError(case.members["marks"].line, "for xfail, write the key `xfail: REASON`")
    for group in in_groups(case.all_steps):
        _refuse_races(group)
    if not case.node.has_markers:
        return case
    defined = {"tmp"}
    variables = KnownVariables(case.variables, defined)
    for key in case.members.keys() & {*keys.SETTINGS, *case.for_plugins, "env"}:
        node = case.members[key]
        for value in (node.members or {}).values() if key in _TAKE_FIXTURES else [node]:
            if not (key in _TAKE_FIXTURES and value.marker == "fixture" and value.text):
                variables.check(value)
    for step in case.all_steps:
        _check_step(step, variables)
        defined.update(step.captures)
    for tagged in tagged_in(case.node):
        if tagged.marker == "schema" and len([*tagged_in(tagged)]) == 1:
            Values(Secrets()).of(tagged, ANYTHING)
    return case


def _refuse_races(group: list[Step]) -> None:
    for step, other in itertools.permutations(group, 2):
        for name in step.captures.keys() & {*other.captures, *other.variables}:
            fault = f"{name!r} is captured by a call that starts together with this one"
            raise MistakeError(other.node.line, f"{fault}; use it in a later step, or rename it")


def _check_step(step: Step, variables: KnownVariables) -> None:
    for given in filter(None, [step.args, *step.answers]):
        variables.check(given)
    for expected in filter(None, [step.reply, *step.reports.values()]):
        variables.check(expected, matches=True)
    if step.expected:
        variables.check(step.expected, matches=step.expects not in ("refused", "raises"))


def _rows(case: Case) -> Iterator[Case]:
    """Yield a case once for each item of its `each`, with its tags checked."""
    each = case.members.get("each")
    if each is None:
        yield _checked(case)
        return
    if not items_of(each, "each"):
        raise MistakeError(each.line, "`each` is empty, so the case would never run")
    used = _variables_read_from_row(case)
    taken, labeller = Counter[str](), _Labeller(case)
    for number, item in enumerate(each.items or (), 1):
        if not item.members or "tmp" in item.members:
            fault = "each item of `each` must be a mapping such as {n: 1}, without the name tmp"
            raise MistakeError(item.line, fault)
        for name in (name for name in item.members if name not in used):
            is_captured = any(name in step.captures for step in case.all_steps)
            where = "before the `capture` that overwrites it" if is_captured else "where it belongs"
            hint = f"write !var {name} {where}, or remove it"
            raise MistakeError(item.line, f"the case does not use {name!r} of `each`; {hint}")
        label = labeller.label(item.members) or str(number)
        taken[label] += 1
        if taken[label] > 1:
            label += f"-{number}"
        name, numbered = f"{case.name}[{label}]", f"{case.name}[{number}]"
        yield _checked(replace(case, name=name, numbered_name=numbered, variables=item.members))


def _variables_read_from_row(case: Case) -> set[str]:
    """Return the variables that a case uses before any `capture` has overwritten them."""
    of_steps = (*keys.OF_CALL, "steps", "teardown", "each")
    used = variables_in(node for key, node in case.members.items() if key not in of_steps)
    captured: set[str] = set()
    for step in case.all_steps:
        used |= step.variables - captured
        captured.update(step.captures)
    return used


class _Labeller:
    """Labels the rows of one case, as far as that can be done before its tools are imported."""

    def __init__(self, case: Case) -> None:
        names = secret_names_in(case.file.parent)
        packages = {re.split("[.:]", step.tool)[0] for step in case.all_steps}
        typed = (name for each in packages for name in _secret_by_type(case.file.parent, each))
        self._secrets = Secrets(names.declaring([*typed], ()))
        self._secrets.catch_up()
        self._uses = {*_uses(case.node, "", self._secrets.names)}

    def label(self, row: dict[str, Node]) -> str:
        """Join a row's values. The label is empty if it would be of no use."""
        texts = ((name, node.text) for name, node in row.items() if node.text and not node.marker)
        label = "-".join(text for name, text in texts if not self._is_secret(name, text))
        return label if len(label) <= _LONGEST_LABEL and label.isprintable() else ""

    def _is_secret(self, variable: str, text: str) -> bool:
        if self._secrets.is_secret(text, variable):
            return True
        places = (place for used, place in self._uses if used == variable)
        return any(self._secrets.names.is_secret(text, place) for place in places)


@functools.lru_cache(maxsize=64)
def _secret_by_type(folder: Path, package: str) -> set[str]:
    """Find the names that a tool's source annotates with a type such as `SecretStr`."""
    roots = [file.parent for file in project_files(folder.absolute())[:1]] or [Path.cwd()]
    files: list[Path] = []
    for root in {folder, *roots, roots[0] / "src"} if package.isidentifier() else ():
        is_module = (root / f"{package}.py").is_file()  # Its models may be in any file beside it.
        files += root.glob("*.py" if is_module else f"{package}/**/*.py")
    sources = (read(str(file)) or b"" for file in files)
    found = (_SECRET_ANNOTATION.findall(source) for source in sources if b"Secret" in source)
    return {name.decode() for names in found for name in names}


def _uses(node: Node, name: str, names: SecretNames) -> Iterator[tuple[str, str]]:
    """Yield each variable with the name of a parameter or field that it is given to."""
    if node.marker:
        yield from ((variable, name) for variable in variables_of(node))
    for key, member in (node.members or {}).items():
        yield from _uses(member, names.inner_name(name, key), names)
    for item in node.items or ():
        yield from _uses(item, name, names)


def learn_row(
    case: Case, functions: Mapping[str, AIFunction], values: Values, secrets: Secrets
) -> str:
    """Learn the secrets of a case's row from its tools, and give the name to report it under."""
    typed = Secrets()
    for step in case.all_steps:
        if step.variables <= values.variables.keys() and step.tool in functions:
            with contextlib.suppress(MistakeError):  # The step will report it.
                shape = shape_of(functions[step.tool])
                arguments = values.arguments(step.args, shape)
                secrets.note(arguments)
                secrets.learn_typed(arguments, shape)
                typed.learn_typed(arguments, shape)
    texts = (node.text for node in case.variables.values() if node.text and node.text in case.name)
    texts = (text for text in texts if len(text) >= SHORTEST)
    shows_secret = any(text in secret for text in texts for secret in typed.origins)
    return case.numbered_name if shows_secret else case.name
