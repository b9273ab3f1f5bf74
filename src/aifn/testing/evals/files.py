"""Files of evals: reading one before any request is paid for, and adding a conversation's turns."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from aifn.chat.loop import read_arguments
from aifn.chat.messages import ChatMessage, FunctionCallContent, FunctionResultContent
from aifn.common.errors import ArgumentError
from aifn.common.wording import join, suggest_or_list
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.output import check_writable, refuse_case_file, write_whole
from aifn.console.protocol import Console
from aifn.functions.arguments.repair import repair_arguments
from aifn.functions.base import AIFunction
from aifn.functions.declaration import shape_of
from aifn.functions.results.result_type import any_to_json
from aifn.host.hosted import target_of
from aifn.remote import schema_problems
from aifn.testing.matching.values import ANYTHING, KnownVariables, Values, tolerance_of
from aifn.testing.projects import shown
from aifn.testing.yaml import dump, edit
from aifn.testing.yaml.parse import (
    Document,
    MistakeError,
    Node,
    items_of,
    members_of,
    text_of,
    texts_of,
)

SUFFIXES = (".evals.yaml", ".evals.yml")
_OF_EVAL = ("name", "prompt", "system", "history", "calls", "tolerance")


class Expected(NamedTuple):
    """A call that the model should make. Its arguments may hold matchers."""

    tool: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Eval:
    """A conversation, and the calls that should answer it."""

    file: Path
    line: int
    name: str
    tools: dict[str, AIFunction]
    """By the names that the model is given."""
    messages: list[ChatMessage]
    calls: list[Expected]
    tolerance: float | None


class EvalFile(Document):
    """A file of evals, which can be read only once its tools are built."""

    kind, version, list_key = "a file of evals", 1, "evals"

    def __init__(self, path: Path, data: bytes) -> None:
        super().__init__(path, data)
        self.members = self.top_level("tools", "system")
        if "evals" not in self.members:
            raise MistakeError(1, "a file of evals has `version: 1`, `tools:` and `evals:`")
        self.targets = texts_of(self.members["tools"], "tools") if "tools" in self.members else []

    def evals(self, console: CommandConsole) -> list[Eval]:
        """Build the file's tools, and read its evals by their schemas."""
        try:
            tools = console.host.offered(*map(self._resolved, self.targets))
            if not tools:
                raise MistakeError(1, "there are no tools to offer; name them in `tools`")
            reader = _Reader(self, tools, Values(console.secrets))
            evals = [*map(reader.eval_of, items_of(self.members["evals"], "evals"))]
            names: dict[str, Eval] = {}
            for each in evals:
                if names.setdefault(each.name, each) is not each:
                    raise MistakeError(each.line, f"two evals are called {each.name!r}")
        except MistakeError as error:
            raise error.in_file(self.path) from None
        return evals

    def _resolved(self, target: str) -> str:
        """A file that is named as a target may lie beside this one."""
        file, colon, name = target.partition(":")
        is_beside = file.endswith(".py") and (self.path.parent / file).is_file()
        return f"{shown(self.path.parent / file)}{colon}{name}" if is_beside else target


@dataclass
class _Reader:
    file: EvalFile
    tools: dict[str, AIFunction]
    values: Values

    def eval_of(self, node: Node) -> Eval:
        members = members_of(node, "an eval", _OF_EVAL)
        if not {"prompt", "calls"} <= members.keys():
            raise MistakeError(
                node.line, "an eval needs `prompt` and `calls`; for none, `calls: []`"
            )
        prompt = text_of(members["prompt"], "prompt")
        system = members.get("system") or self.file.members.get("system")
        messages = [ChatMessage("system", text_of(system, "system"))] if system else []
        for number, turn in enumerate(self._listed(members, "history")):
            messages += self._turn(turn, f"call_{number}")
        return Eval(
            self.file.path,
            node.line,
            text_of(members["name"], "name") if "name" in members else prompt,
            self.tools,
            [*messages, ChatMessage("user", prompt)],
            [*map(self._expected, self._listed(members, "calls"))],
            tolerance_of(members["tolerance"]) if "tolerance" in members else None,
        )

    def _listed(self, members: dict[str, Node], key: str) -> list[Node]:
        return items_of(members[key], key) if key in members else []

    def _turn(self, node: Node, call_id: str) -> Iterator[ChatMessage]:
        KnownVariables({}, ()).check(node)
        members = members_of(node, "a turn", ("user", "assistant", "tool", "args", "result"))
        if members.keys() in ({"user"}, {"assistant"}):
            [(role, text)] = members.items()
            yield ChatMessage("user" if role == "user" else "assistant", text_of(text, role))
        elif members.keys() - {"args"} == {"tool", "result"}:
            yield ChatMessage("assistant", FunctionCallContent(call_id, *self._call(node, members)))
            result = self.values.of(members["result"], ANYTHING)
            yield ChatMessage("tool", FunctionResultContent(call_id, result))
        else:
            forms = "`user: TEXT`, `assistant: TEXT`, or a call with `tool`, `args` and `result`"
            raise MistakeError(node.line, f"a turn is {forms}")

    def _expected(self, node: Node) -> Expected:
        KnownVariables({}, ()).check(node, matches=True)
        return self._call(node, members_of(node, "a call", ("tool", "args")))

    def _call(self, node: Node, members: dict[str, Node]) -> Expected:
        if "tool" not in members:
            raise MistakeError(node.line, "the key `tool` is missing")
        name, args = self._name(members["tool"]), members.get("args")
        if args and args.members is None and not args.is_empty:
            raise MistakeError(args.line, "args must be a mapping of names to values")
        shape = shape_of(self.tools[name])
        arguments = self.values.arguments(args, shape)
        for key in (key for key in arguments if not shape.child(key).alternatives):
            hint = suggest_or_list(key, [*shape.properties])
            raise MistakeError(node.line, f"{name} has no argument {key!r}{hint}")
        return Expected(name, arguments)

    def _name(self, node: Node) -> str:
        text = text_of(node, "tool")
        names = [n for n, f in self.tools.items() if text in (n, f.name, target_of(f))]
        if len(names) > 1:
            targets = join([target_of(self.tools[name]) for name in names])
            raise MistakeError(node.line, f"several tools are called {text}; write {targets}")
        if not names:
            hint = suggest_or_list(text, [*self.tools])
            raise MistakeError(node.line, f"there is no tool {text!r} among `tools`{hint}")
        return names[0]


def received(function: AIFunction, sent: dict[str, Any]) -> dict[str, Any]:
    """Return arguments as the tool would get them, or raise their `ArgumentError`."""
    if function.python_signature is None:
        repaired = repair_arguments(sent, function)
        problems = schema_problems(repaired, function.json_schema)
        if problems:
            raise ArgumentError(problems)
        return dict(repaired)
    # Converted, every secret would read as the same mask.
    secret = {key: v for key, v in sent.items() if shape_of(function).child(key).holds_secret}
    return {
        function.argument_key(name): v for name, v in function.preview_arguments(sent).items()
    } | secret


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
    for message, following in itertools.zip_longest(messages, messages[1:]):
        if message.role in ("user", "assistant") and message.text:
            yield {message.role: message.text}
        answers = following.results if following else []
        for call, answer in zip(message.calls, answers, strict=False):
            yield _written(call) | {"result": any_to_json(answer.result)}


def _written(call: FunctionCallContent) -> dict[str, Any]:
    arguments = dict(call.arguments) if isinstance(call.arguments, Mapping) else {}
    return {"tool": call.name} | ({"args": arguments} if arguments else {})
