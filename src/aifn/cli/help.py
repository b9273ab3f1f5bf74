"""The layout of `--help`. It is plain text, since drawing it with rich doubles the wait."""

import inspect
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup

SETTINGS = "Settings (also keys of [tool.aifn] in pyproject.toml)"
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
            if not (row := each.get_help_record(ctx)):
                continue
            if isinstance(each, TyperArgument):
                sections["Arguments"].append((_name(each), row[1].removesuffix("[required]")))
            else:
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
    return (argument.metavar or argument.name or "").upper() + (
        "" if argument.nargs == 1 else "..."
    )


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
