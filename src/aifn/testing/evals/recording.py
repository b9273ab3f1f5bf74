"""Keeping a conversation's turns as evals."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from aifn.chat.invoking import read_arguments
from aifn.chat.messages import ChatMessage, FunctionCallContent
from aifn.common.errors import ArgumentError
from aifn.console.console import CommandConsole, Console
from aifn.console.failures import Failure
from aifn.console.output import check_writable, refuse_case_file, write_or_fail
from aifn.functions.results.result_type import any_to_json
from aifn.testing.cases.model import texts_of
from aifn.testing.evals.files import VERSION, EvalFile
from aifn.testing.evals.scoring import received
from aifn.testing.yaml import dump
from aifn.testing.yaml.edit import column_of, missing_line_break


class EvalRecorder:
    """Adds evals to a file. The file is checked when the recorder is made."""

    def __init__(self, console: Console, path: Path, targets: list[str]) -> None:
        self._console = CommandConsole.behind(console)
        self._path = self._console.folder / path
        self._targets = targets
        refuse_case_file(self._path)
        check_writable(self._path)
        self._start()
        self._tools = console.host.offered(*targets)

    def _is_sound(self, call: FunctionCallContent) -> bool:
        with contextlib.suppress(ArgumentError, KeyError):
            received(self._tools[call.name], read_arguments(call, self._tools[call.name]))
            return True
        return False

    def _start(self) -> tuple[str, int, str, set[str]]:
        """Return the text so far, the column of its evals, its encoding, and their names."""
        if not self._path.exists():
            tools = f"tools: {dump.on_one_line(self._targets)}\n" if self._targets else ""
            return f"version: {VERSION}\n{tools}evals:\n", 2, "utf-8", set()
        file = EvalFile(self._path)
        names, evals = {each.name for each in file.evals(self._console)}, file.members["evals"]
        if [*file.members][-1] != "evals" or not evals.is_block:
            raise Failure(
                "usage", f"cannot add to {self._path.name}: put `evals` last, with a dash for each"
            )
        targets = texts_of(file.members["tools"], "tools") if "tools" in file.members else []
        if set(targets) != set(self._targets):
            raise Failure("usage", f"{self._path.name} offers other tools; name another file")
        text = file.mark + file.text + missing_line_break(file.text)
        return text, column_of(evals, file.text), file.encoding, names

    def save(self, history: list[ChatMessage], reply: ChatMessage) -> None:
        """Add an eval that expects the calls in `reply`. `history` ends with the user's prompt."""
        if not all(map(self._is_sound, (c for each in (*history, reply) for c in each.calls))):
            self._console.note("no eval was saved, since a call of the model's was refused")
            return
        text, column, encoding, taken = self._start()
        *earlier, prompt = history
        name = " ".join(self._console.conceal(prompt.text).split())[:60]
        names = (name, *(f"{name} {number}" for number in range(2, len(taken) + 2)))
        scene = {
            "system": "\n\n".join(each.text for each in earlier if each.role == "system"),
            "history": [*_turns(earlier)],
        }
        entry = {
            "name": next(each for each in names if each not in taken),
            **{key: value for key, value in scene.items() if value},
            "prompt": prompt.text,
            "calls": [*map(_written, reply.calls)],
        }
        item = dump.item(self._console.secrets.masked(entry), column, is_block=True)
        added = f"{' ' * column}{item}\n".replace("\n", "\r\n" if "\r\n" in text else "\n")
        write_or_fail(self._path, (text + added).encode(encoding))
        self._console.note(f"saved the eval {entry['name']!r} to {self._path.name}")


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
