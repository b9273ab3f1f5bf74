"""How many reported bugs `aifn fuzz` notices, and how many of their fixed versions it blames.

Give it a folder of modules, each a model of one bug that `FIXED=1` switches off. Any further
arguments go to `aifn fuzz`.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple


class Verdict(NamedTuple):
    """The rules that fired in one run, and its exit code."""

    findings: set[str]
    warnings: set[str]
    exit_code: int

    def __str__(self) -> str:
        rules = [*map(str.upper, sorted(self.findings)), *sorted(self.warnings)]
        return " ".join([f"exit {self.exit_code}", *rules])


def fuzz(module: Path, flags: list[str], *, is_fixed: bool) -> Verdict:
    """Fuzz a module in a project of its own."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(module, Path(folder, module.name))
        # A confined tool sees only the variables that the project sets.
        settings = f'[tool.aifn.env]\nFIXED = "{int(is_fixed)}"\n'
        Path(folder, "pyproject.toml").write_text(settings)
        command = [sys.executable, "-m", "aifn", "fuzz", module.stem, "--json", *flags]
        env = os.environ | {"FIXED": str(int(is_fixed))}
        run = subprocess.run(command, cwd=folder, env=env, capture_output=True, check=False)
    tools = json.loads(run.stdout or "{}").get("result")
    if not tools:
        sys.exit(f"{module.name} was not fuzzed:\n{(run.stdout + run.stderr).decode()}")
    findings, warnings = (
        {each["rule"] for tool in tools for each in tool[key]} for key in ("findings", "warnings")
    )
    return Verdict(findings, warnings, run.returncode)


def main() -> None:
    """Print a line for each model, with findings in capitals, and then the totals."""
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    pairs = []
    for module in sorted(Path(sys.argv[1]).glob("*.py")):
        buggy, fixed = (fuzz(module, sys.argv[2:], is_fixed=each) for each in (False, True))
        print(f"{module.stem:24} {buggy!s:56} fixed: {fixed}", flush=True)
        pairs.append((buggy, fixed))
    # What a rule says of the fixed version too is not about the bug.
    found = sum(bool(buggy.findings - fixed.findings) for buggy, fixed in pairs)
    noticed = sum(bool(b.findings - f.findings or b.warnings - f.warnings) for b, f in pairs)
    print(f"of {len(pairs)} bugs: {noticed} noticed, {found} as findings")
    print(
        f"of the fixed versions: {sum(bool(f.findings) for _, f in pairs)} with a finding, "
        f"{sum(bool(f.warnings) for _, f in pairs)} with a warning, "
        f"{sum(f.exit_code != 0 for _, f in pairs)} failed"
    )


if __name__ == "__main__":
    main()
