"""`--watch` runs again for the user's edits, and not for ever for what tools write."""

import subprocess

import pytest

from aifn.testing.watching import _Edits, _top_of
from support import AIFN


def reruns(edits, writes):
    """Count the runs that follow one, if each changes the next of these sets of files."""
    return next(count for count, files in enumerate(writes) if not edits.during_run(files))


@pytest.mark.parametrize(
    ("writes", "count"),
    [
        ([{"old.yaml"}] * 9, 1),
        ([{f"{n}.yaml"} for n in range(9)], 1),
        ([{"t.py"}, set()], 1),
        ([{"out.yaml"}, {"out.yaml", "t.py"}, {"out.yaml", "t.py"}, {"out.yaml"}], 3),
        ([{"t.py"}, {"old.yaml"}] * 9, 4),
    ],
    ids=["same file", "new files", "an edit", "edits beside output", "by turns"],
)
def test_changes_during_runs_cause_only_a_few_more(writes, count):
    assert reruns(_Edits({"t.py", "old.yaml"}), writes) == count


def test_a_file_that_every_run_writes_causes_no_second_run_again():
    edits = _Edits({"t.py"})
    reruns(edits, [{"out.yaml"}] * 9)
    edits.between_runs({"t.py"})
    assert reruns(edits, [{"out.yaml"}] * 9) == 0


def test_watch_comes_to_rest_though_a_tool_writes_yaml(project):
    project.write("t.py", "def export() -> int: return open('out.yaml', 'a').write('- 1')")
    file = project.cases("- {tool: t.export, returns: 3}")
    options = {"cwd": project.root, "env": project.environment(), "text": True}
    with subprocess.Popen([AIFN, "test", "--watch"], stderr=subprocess.PIPE, **options) as process:
        try:
            assert any("watching for changes" in line for line in process.stderr)
            assert (project.root / "out.yaml").read_text() == "- 1" * 2
            file.write_text(file.read_text() + "\n")
            assert any("watching for changes" in line for line in process.stderr)
            assert (project.root / "out.yaml").read_text() == "- 1" * 3
        finally:
            process.terminate()


def test_settings_above_the_package_are_watched(project):
    project.write("aifn.toml", "")
    assert _top_of(project.write("pkg/pyproject.toml", "").parent) == project.root
