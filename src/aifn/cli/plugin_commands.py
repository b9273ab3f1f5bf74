"""The commands that plugins add."""

import itertools
from collections.abc import Callable, Collection
from typing import Any

import typer

from aifn.cli.shared import as_command
from aifn.console.terminal import Terminal, output_diverted
from aifn.functions.runtime.calling_thread import CallingThread
from aifn.host.errors import HostError, LoadError
from aifn.host.host import Host
from aifn.host.settings import Settings
from aifn.host.strategies import Offer, choose, offers_of


def plugin_commands(
    arguments: list[str], built_in: Collection[str], warned: set[str]
) -> dict[str, Callable[..., Any]]:
    """Give the plugins' commands by name. Only the one that was asked for can fail the run."""

    def warn(message: str) -> None:
        if message not in warned:
            warned.add(message)
            Terminal.as_it_is().tell(message, "warning")

    wanted = arguments[0] if arguments and not arguments[0].startswith("-") else None
    with output_diverted():
        try:
            host = Host(_settings(arguments), worker=CallingThread(), warn=warn)
            offers = offers_of(host.plugins, "aifn_commands")
        except HostError as error:
            if wanted:
                raise
            warn(str(error))
            return {}
        if wanted and any(offer.goes_by(wanted) for offer in offers):
            return {wanted: _checked(choose("command", wanted, offers, host.plugins), host, warned)}
        commands = {}
        for offer in offers:
            is_taken = offer.name in built_in or sum(o.name == offer.name for o in offers) > 1
            try:
                name = offer.qualified_name if is_taken else offer.name
                commands[name] = _checked(offer, host, warned)
            except LoadError as error:
                warn(str(error))
        return commands


def _settings(arguments: list[str]) -> Settings:
    """Read the flags that decide which commands there are, before there is one to parse them."""
    words = [part for word in arguments for part in word.split("=", 1)]
    values: dict[str, list[str]] = {"--plugin": [], "--disable": [], "--profile": []}
    for flag, value in itertools.pairwise(words):
        values.get(flag, []).append(value)
    profile = next(reversed(values["--profile"]), None)
    return Settings.load(profile, plugin=values["--plugin"], disable=values["--disable"])


def _checked(offer: Offer, host: Host, warned: set[str]) -> Callable[..., Any]:
    """Let Typer try a command by itself, so that one it cannot read does not spoil the others."""

    def build() -> Callable[..., Any]:
        command = as_command(offer.function, warned)
        trial = typer.Typer(add_completion=False)
        trial.command(offer.name)(command)
        typer.main.get_command(trial)
        return command

    command: Callable[..., Any] = host.plugins.guarded(
        offer.plugin, f"in command {offer.name}", build
    )
    return command
