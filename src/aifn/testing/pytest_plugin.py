"""The pytest plugin. Every project loads it, so it imports nothing until that is needed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Iterator
    from pathlib import Path

    from aifn import Host


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "aifn(**settings): the settings of the aifn_host fixture")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.endswith((".aifn.yaml", ".aifn.yml")):
        return None
    from aifn.testing.pytest_items import CaseCollector

    return CaseCollector.from_parent(parent, path=file_path)


@pytest.fixture
def aifn_host(request: pytest.FixtureRequest) -> Iterator[Host]:
    """An `aifn.Host` with new instances and services. Give it settings by `@pytest.mark.aifn`."""
    from aifn.testing.pytest_host import host_for_test

    marks = reversed([*request.node.iter_markers("aifn")])
    yield from host_for_test(request.path, {k: v for mark in marks for k, v in mark.kwargs.items()})
