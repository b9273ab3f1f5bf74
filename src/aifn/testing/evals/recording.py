"""Keeping a conversation's turns as evals."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from aifn.chat.loop import read_arguments
from aifn.chat.messages import ChatMessage, FunctionCallContent
from aifn.common.errors import ArgumentError
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.output import check_writable, refuse_case_file, write_whole
from aifn.console.protocol import Console
from aifn.functions.results.result_type import any_to_json
from aifn.testing.evals.files import EvalFile
from aifn.testing.evals.scoring import received
from aifn.testing.yaml import dump, edit


class EvalRecorder:
    """Adds evals to a file. The file is checked when the recorder is made."""

    def __init__(self, console: Console, path: Path, targets: list[str]) -> None:
        self._console = CommandConsole.of(console)
        self._path = self._console.folder / path
        self._targets = targets
        refuse_case_file(self._path)
        check_writable(self._path)
        self._read()
        self._tools = console.host.offered(*targets)

    def _is_accepted(self, call: FunctionCallContent) -> bool:
        with contextlib.suppress(ArgumentError, KeyError):
            received(self._tools[call.name], read_arguments(call, self._tools[call.name]))
            return True
        return False

    def _read(self) -> tuple[EvalFile, set[str]]:
        """Return the file as it is now, or the beginning of a new one, and its evals' names."""
        if not self._path.exists():
            tools = f"tools: {dump.on_one_line(self._targets)}\n" if self._targets else ""
            start = f"version: {EvalFile.version}\n{tools}evals:\n"
            return EvalFile(self._path, start.encode()), set()
        file = EvalFile.read(self._path)
        names = {each.name for each in file.evals(self._console)}
        if set(file.targets) != set(self._targets):
            raise Failure("usage", f"{self._path.name} offers other tools; name another file")
        return file, names

    def save(self, history: list[ChatMessage], reply: ChatMessage) -> None:
        """Add an eval that expects the calls in `reply`. `history` ends with the user's prompt."""
        if not all(map(self._is_accepted, (c for each in (*history, reply) for c in each.calls))):
            self._console.note("no eval was saved, since a call of the model's was refused")
            return
        *earlier, prompt = history
        name = " ".join(self._console.conceal(prompt.text).split())[:60]
        scene = {
            "system": "\n\n".join(each.text for each in earlier if each.role == "system"),
            "history": [*_turns(earlier)],
        }
        entry = {
            **{key: value for key, value in scene.items() if value},
            "prompt": prompt.text,
            "calls": [*map(_written, reply.calls)],
        }
        with edit.writing(self._path):
            file, taken = self._read()
            name = dump.unused_name(name, taken, "{} {}")
            masked = self._console.secrets.masked({"name": name} | entry)
            write_whole(self._path, edit.with_entry(file, masked))
        self._console.note(f"saved the eval {name!r} to {self._path.name}")


def _turns(messages: list[ChatMessage]) -> Iterator[dict[str, Any]]:
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        if message.role in ("user", "assistant") and message.text:
            yield {message.role: message.text}
        for call, answer in zip(
            message.calls, following.results if following else (), strict=False
        ):
            yield _written(call) | {"result": any_to_json(answer.result)}


def _written(call: FunctionCallContent) -> dict[str, Any]:
    arguments = dict(call.arguments) if isinstance(call.arguments, Mapping) else {}
    return {"tool": call.name} | ({"args": arguments} if arguments else {})
