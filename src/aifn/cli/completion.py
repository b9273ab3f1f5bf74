"""Shell completion of targets and of a tool's keys."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import typer

from aifn.common.errors import AifnError
from aifn.console.terminal import output_diverted
from aifn.functions.declaration import shape_of
from aifn.functions.running.calling_thread import CallingThread
from aifn.host.host import Host
from aifn.host.settings import Settings


def complete_target(incomplete: str) -> list[str]:
    """Offer namespaces and files, and their tools once the dot or colon is typed."""
    return _quietly(lambda host: _targets(host, incomplete))


def _targets(host: Host, incomplete: str) -> Iterator[str]:
    yield from (namespace.name for namespace in host.targets.namespaces())
    yield from host.settings.tools
    folder = incomplete[: incomplete.rfind("/") + 1]
    yield from (folder + file.name for file in Path(folder or ".").glob("*.py"))
    # Nothing is imported until its whole name has been typed.
    if holder := re.fullmatch(r"(.+?)[.:]\w*", incomplete):
        yield from (tool.target for tool in host.targets.find(holder[1]).tools)


def complete_item(ctx: typer.Context, incomplete: str) -> list[str]:
    """Offer the keys of the tool that was named, and a key's choices."""
    target = ctx.params.get("target") or next(iter(ctx.args), None)
    return _quietly(lambda host: _items(host, target, incomplete)) if target else []


def _items(host: Host, target: str, incomplete: str) -> Iterator[str]:
    shape = shape_of(host.own_scope.build(host.targets.find(target).tools)[0].unwrap())
    key, equals, _ = incomplete.partition("=")
    if equals:
        yield from (f"{key}={choice}" for choice in shape.child(key).choices)
    else:
        yield from (f"{name}=" for name in shape.properties)


def _quietly(offer: Callable[[Host], Iterator[str]]) -> list[str]:
    """Gather offers until anything goes wrong. A shell has no place to show an error."""
    offers: list[str] = []
    with (
        output_diverted(),
        Path(os.devnull).open("w") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(nowhere),
        contextlib.suppress(AifnError, OSError),
    ):
        offers.extend(offer(Host(Settings.load(), worker=CallingThread(), warn=lambda _: None)))
    return offers
