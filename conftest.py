import sys

import hypothesis
import pytest

from support import Project

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    return Project(root)


@pytest.fixture
def inside(project, monkeypatch):
    """The project as this process's own, for `aifn.Host`. Its modules are forgotten afterwards."""
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(sys, "path", list(sys.path))
    known = set(sys.modules)
    yield project
    for name in sorted(sys.modules.keys() - known, reverse=True):
        module = sys.modules[name]
        places = [vars(module).get("__file__"), *vars(module).get("__path__", ())]
        if any(str(project.root.parent) in str(place) for place in places):
            del sys.modules[name]
