"""Checking a set of tools against the rules of some dialects."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from aifn.dialects import general
from aifn.dialects.dialect import Dialect, Known
from aifn.dialects.rules import Finding
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.errors import AifnError
from aifn.functions.function import CallableFunction
from aifn.functions.wording import join

Tools = Mapping[str, AIFunctionDeclaration | AifnError]


class Placed(NamedTuple):
    """A finding and where it applies. `None` means the whole request, or every dialect."""

    tool: str | None
    dialect: str | None
    finding: Finding


def rule_names(dialects: Sequence[Dialect]) -> list[str]:
    """List the rules that can be switched off."""
    own = [rule.name for d in dialects for rule in d.rules]
    own += [quota.name for d in dialects for quota in d.quotas]
    own += [each.name for d in dialects for each in d.rewrites if each.message]
    return sorted({"name-clash", "undescribed", *(rule.name for rule in general.RULES), *own})


def check(tools: Tools, dialects: Sequence[Dialect], ignore: Collection[str] = ()) -> list[Placed]:
    """Return every finding about these tools, assuming that they are sent in one request."""
    functions = {t: f for t, f in tools.items() if isinstance(f, AIFunctionDeclaration)}
    found = [*_undescribed(tools), *_clashes(functions)]
    for target, function in functions.items():
        findings = (
            f for rule in general.RULES for f in rule.findings(function, function.json_schema)
        )
        found += [Placed(target, None, finding) for finding in findings]
    known: Known = {}
    for dialect in dialects:
        found += _in_dialect(functions, dialect, known)
    return [each for each in found if each.finding.rule not in ignore]


def _in_dialect(
    functions: Mapping[str, AIFunctionDeclaration], dialect: Dialect, known: Known
) -> Iterator[Placed]:
    schemas = []
    for target, function in functions.items():
        schema, findings = dialect.assess(function, known)
        if dialect.is_sent_unchanged and function.find(CallableFunction) is None:
            findings = [*map(_as_published, findings)]
        schemas.append(schema or {})
        yield from (Placed(target, dialect.name, finding) for finding in findings)
    for quota in dialect.quotas:
        yield from (Placed(None, dialect.name, finding) for finding in quota.findings(schemas))


def _as_published(finding: Finding) -> Finding:
    if finding.severity != "rewritten":
        return finding
    fix = "Clients send this schema as it is, so correct it at its source."
    return finding._replace(severity="error", fix=fix)


def _undescribed(tools: Tools) -> Iterator[Placed]:
    for target, error in tools.items():
        if isinstance(error, AifnError):
            fix = "Fix this before you offer the tool to a model."
            yield Placed(target, None, Finding("undescribed", "error", "", str(error), fix))


def _clashes(functions: Mapping[str, AIFunctionDeclaration]) -> Iterator[Placed]:
    by_name = defaultdict(list)
    for target, function in functions.items():
        by_name[function.name].append(target)
    for name, targets in by_name.items():
        if len(targets) > 1:
            message = f"{join(targets, 'and')} are all called {name!r}, so a call could mean any"
            finding = Finding("name-clash", "error", "", message, "Rename all but one.")
            yield from (Placed(target, None, finding) for target in targets)
