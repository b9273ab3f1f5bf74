"""An earlier run, to compare with."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aifn.console.failures import Failure
from aifn.console.reading import read_arguments
from aifn.functions.json import text as json_text
from aifn.functions.limits import Limits
from aifn.host.offering import target_of
from aifn.testing.discovery import shown
from aifn.testing.evals.files import Eval
from aifn.testing.evals.running import Score
from aifn.testing.evals.statistics import Tally

Fingerprints = dict[str, dict[str, str]]


def fingerprints(evals: list[Eval]) -> Fingerprints:
    """Give a digest of each tool's description, and of its schema."""

    def digest(value: Any) -> str:
        return hashlib.sha256(json_text.encode(value)).hexdigest()[:16]

    tools = {target_of(function): function for each in evals for function in each.tools.values()}
    return {
        target: {"description": digest(f.description), "schema": digest(f.json_schema)}
        for target, f in tools.items()
    }


class Baseline:
    """What `aifn eval --json` printed."""

    def __init__(self, path: Path) -> None:
        document = read_arguments(str(path), Limits())
        try:
            self._tools = {name: dict(parts) for name, parts in document["result"]["tools"].items()}
            self._rows = [
                (
                    row["name"],
                    row["model"],
                    row["file"],
                    Tally(int(row["passes"]), int(row["runs"])),
                )
                for row in document["result"]["evals"]
            ]
        except (LookupError, TypeError, ValueError, AttributeError):
            raise Failure("usage", f"{path} is not the output of `aifn eval --json`") from None

    def tally_of(self, score: Score) -> Tally | None:
        """Find an eval's earlier result. That of another model or folder counts if it is alone."""
        rows = [row for row in self._rows if row[0] == score.eval.name and row[3].runs]
        rows = [row for row in rows if Path(row[2]).name == score.eval.file.name]
        rows = [row for row in rows if row[1] == score.model] or rows
        rows = [row for row in rows if row[2] == shown(score.eval.file)] or rows
        return rows[0][3] if len(rows) == 1 else None

    def changes(self, tools: Fingerprints) -> Iterator[str]:
        """Say how today's tools differ from that run's."""
        yield from (
            f"{target} is no longer offered" for target in self._tools if target not in tools
        )
        for target, parts in tools.items():
            if target not in self._tools:
                yield f"{target} is new"
                continue
            changed = (part for part in parts if parts[part] != self._tools[target].get(part))
            yield from (f"{target}: its {part} changed" for part in changed)
