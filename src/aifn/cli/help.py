"""The layout of `--help`, and shell completion of targets and of a tool's keys."""

import contextlib
import inspect
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

from aifn.common.errors import AifnError
from aifn.console.terminal import output_diverted
from aifn.functions.declaration import shape_of
from aifn.functions.threads import CallingThread
from aifn.host.host import Host
from aifn.host.settings import Settings

SETTINGS = "Settings (also keys of [tool.aifn] in pyproject.toml, or of aifn.toml)"
MORE_SETTINGS = "Less common settings"
_WIDEST_NAME = 26


class Command(TyperCommand):
    """Shows a command's examples and its own flags first, and then the shared settings."""

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        _write_docstring(self.help, formatter)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each for each in self.params if isinstance(each, TyperArgument)]
        arguments = [each for each in arguments if not each.hidden]
        return [*(_name(a) if a.required else f"[{_name(a)}]" for a in arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        titles = ("Arguments", "Options", SETTINGS, MORE_SETTINGS)
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in titles}
        for each in self.get_params(ctx):
            row = each.get_help_record(ctx)
            if row and isinstance(each, TyperArgument):
                sections["Arguments"].append((_name(each), row[1].removesuffix("[required]")))
            elif row:
                title = getattr(each, "rich_help_panel", None) or "Options"
                sections.setdefault(title, []).append(row)
        for title, rows in sections.items():
            _write_section(title, rows, formatter)


class Group(TyperGroup):
    """Shows the commands of `aifn` itself, each with the whole first line of its help."""

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        _write_docstring(self.help, formatter)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        rows = [
            (name, inspect.cleandoc(command.help or "").partition("\n")[0])
            for name, command in self.commands.items()
            if not command.hidden
        ]
        _write_section("Commands", rows, formatter)


def _name(argument: TyperArgument) -> str:
    name = (argument.metavar or argument.name or "").upper()
    return name if argument.nargs == 1 else f"{name}..."


def _write_docstring(docstring: str | None, formatter: Any) -> None:
    """Wrap each paragraph, except that examples stay as they are, so that they can be copied."""
    text = inspect.cleandoc(docstring or "").partition("\f")[0].strip()  # Typer hides the rest.
    for paragraph in filter(None, text.split("\n\n")):
        formatter.write_paragraph()
        if paragraph.startswith("Example"):
            formatter.write(paragraph.replace("\n    ", "\n  ") + "\n")
        else:
            formatter.write_text(paragraph)


def _write_section(title: str, rows: list[tuple[str, str]], formatter: Any) -> None:
    if rows:
        with formatter.section(title):
            formatter.write_dl(rows, col_max=_WIDEST_NAME)


def complete_target(incomplete: str) -> list[str]:
    """Offer namespaces and files, and their tools once the dot or colon is typed."""
    return _completions(lambda host: _targets(host, incomplete))


def _targets(host: Host, incomplete: str) -> Iterator[str]:
    yield from (namespace.name for namespace in host.targets.namespaces())
    yield from host.settings.tools
    folder = incomplete[: incomplete.rfind("/") + 1]
    yield from (folder + file.name for file in Path(folder or ".").glob("*.py"))
    # Nothing is imported until its whole name has been typed.
    holder = re.fullmatch(r"(.+?)[.:]\w*", incomplete)
    if holder:
        yield from (tool.target for tool in host.targets.find(holder[1]).tools)


def complete_item(ctx: typer.Context, incomplete: str) -> list[str]:
    """Offer the keys of the tool that was named, and a key's choices."""
    target = ctx.params.get("target") or next(iter(ctx.args), None)
    return _completions(lambda host: _items(host, target, incomplete)) if target else []


def _items(host: Host, target: str, incomplete: str) -> Iterator[str]:
    shape = shape_of(host.own_scope.build(host.targets.find(target).tools)[0].unwrap())
    key, equals, _ = incomplete.partition("=")
    if equals:
        yield from (f"{key}={choice}" for choice in shape.child(key).choices)
    else:
        yield from (f"{name}=" for name in shape.properties)


def _completions(offer: Callable[[Host], Iterator[str]]) -> list[str]:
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
