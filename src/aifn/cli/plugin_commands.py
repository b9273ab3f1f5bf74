"""The commands and the flags that plugins add."""

import itertools
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

import typer

from aifn.cli.shared import as_command
from aifn.console.terminal import Terminal, output_diverted
from aifn.functions.running.calling_thread import CallingThread
from aifn.host.errors import HostError, LoadError
from aifn.host.host import Host
from aifn.host.settings import KEYS, Settings
from aifn.host.strategies import Offer, choose, offers_of


class Additions:
    """Asks the plugins before the command line can be parsed."""

    def __init__(self, arguments: list[str], warned: set[str]) -> None:
        self._arguments = arguments
        self._warned = warned
        is_command = arguments and not arguments[0].startswith("-")
        self._wanted = arguments[0] if is_command else None

    def restore_environment(self) -> None:
        """Take away the `env` of this folder's project, since the command may run another's."""
        if self._host:
            self._host.own_scope.environment.restore()

    @cached_property
    def _host(self) -> Host | None:
        try:
            with output_diverted():
                return Host(_settings(self._arguments), worker=CallingThread(), warn=self._warn)
        except HostError as error:
            if self._wanted and not {"-h", "--help"} & {*self._arguments}:
                raise
            self._warn(str(error))
            return None

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            Terminal.as_it_is().tell(message, "warning")

    @cached_property
    def flags(self) -> dict[str, tuple[str, str]]:
        """The placeholder and help of each plugin's flag."""
        with output_diverted():
            answers = list(self._host.plugins.answers("aifn_flag")) if self._host else []
        are_flags = ((p.name, a) for p, a in answers if isinstance(a, tuple) and len(a) == 2)
        return {name: texts for name, texts in are_flags if name not in KEYS}

    def commands(self, built_in: Collection[str]) -> dict[str, Callable[..., Any]]:
        """Give the commands by name. Only the one that was asked for can fail the run."""
        if (host := self._host) is None:
            return {}
        with output_diverted():
            offers, wanted = offers_of(host.plugins, "aifn_commands"), self._wanted
            if wanted and any(offer.goes_by(wanted) for offer in offers):
                return {
                    wanted: self._checked(choose("command", wanted, offers, host.plugins), host)
                }
            commands = {}
            for offer in offers:
                is_taken = offer.name in built_in or sum(o.name == offer.name for o in offers) > 1
                try:
                    name = offer.qualified_name if is_taken else offer.name
                    commands[name] = self._checked(offer, host)
                except LoadError as error:
                    self._warn(str(error))
            return commands

    def _checked(self, offer: Offer, host: Host) -> Callable[..., Any]:
        """Let Typer try a command by itself, so that one it cannot read spoils no other."""

        def build() -> Callable[..., Any]:
            command = as_command(offer.function, self._warned, self.flags)
            trial = typer.Typer(add_completion=False)
            trial.command(offer.name)(command)
            typer.main.get_command(trial)
            return command

        command: Callable[..., Any] = host.plugins.guarded(
            offer.plugin, f"in command {offer.name}", build
        )
        return command


def _settings(arguments: list[str]) -> Settings:
    """Read the flags that decide which plugins there are, before a command can parse them."""
    words = [part for word in arguments for part in word.split("=", 1)]
    values: dict[str, list[str]] = {"--plugin": [], "--disable": [], "--profile": []}
    for flag, value in itertools.pairwise(words):
        values.get(flag, []).append(value)
    profile = next(reversed(values["--profile"]), None)
    return Settings.load(profile, plugin=values["--plugin"], disable=values["--disable"])
