"""Answering the questions of a tool or a server: from a script, or by asking the person."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from typing import Any

from aifn.common.errors import ToolError
from aifn.console.terminal import Terminal, as_text
from aifn.functions.arguments.repair import read_text
from aifn.functions.client import ELICIT, INPUT, SAMPLE
from aifn.schema import text as json_text
from aifn.schema.normalize import without_invalid_keywords
from aifn.schema.shape import Shape
from aifn.schema.validate import JsonValidator
from aifn.schema.walk import JsonSchema

Answer = Callable[[Shape], Any]
"""Gives an answer, typed by the form that it is for."""


class ScriptedClient:
    """Gives a case's `answers` in order. What does not fit the questions is a fault of the case."""

    def __init__(self, answers: list[Answer] | None) -> None:
        """With `None` there is no script, and every question is refused."""
        self._is_scripted = answers is not None
        self._answers = [*(answers or ())]
        self._faults: list[str] = []

    def log(self, level: str, data: Any) -> None:
        if self._is_scripted:
            print(as_text(_log_line(level, data)), file=sys.stderr)

    async def ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        question = _question_in(params)
        if self._answers:
            form = _form_in(params) or ({"type": "string"} if method == SAMPLE else {})
            reply = _as_reply(method, params, self._answers.pop(0)(Shape.of(form)))
            if reply:
                return reply
            wanted = "an object, decline or cancel" if method == ELICIT else "text"
            self._faults.append(f"the answer to {question!r} must be {wanted}")
        elif self._is_scripted:
            self._faults.append(f"the case has no answer to {question!r}; add one to `answers`")
        return _refusal(method)

    def faults(self) -> list[str]:
        """Say, when the call is over, how the script and the questions differed."""
        unused = f"{len(self._answers)} of the answers were never asked for"
        return [*self._faults, unused] if self._answers else self._faults


class TerminalClient:
    """Shows logs on standard error, and puts questions to the person if there is one."""

    def __init__(self, terminal: Terminal, tell: Callable[[str], None]) -> None:
        self.given: list[Any] = []
        """The person's answers, as a case would have them."""
        self._terminal = terminal
        self._tell = tell

    def log(self, level: str, data: Any) -> None:
        self._tell(_log_line(level, data))

    async def ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        self._tell(f"the tool asks: {_question_in(params)}")
        if self._terminal.is_interactive:
            answer = await asyncio.to_thread(self._answer, method, params)
        else:
            self._tell("there is no terminal to answer on, so the question was cancelled")
            answer = "cancel"
        self.given.append(answer)
        return _as_reply(method, params, answer) or _refusal(method)

    def _answer(self, method: str, params: dict[str, Any]) -> Any:
        if method != ELICIT:
            return self._terminal.ask("Answer: ").rstrip("\n") or "decline"
        if not self._terminal.confirm("Answer?"):
            return "decline"
        return dict(self._fill_in(_form_in(params)))

    def _fill_in(self, schema: JsonSchema) -> Iterator[tuple[str, Any]]:
        """Ask for each field until the answer is valid. An empty answer leaves the field out."""
        form = Shape.of(schema)
        for key in form.properties:
            field = form.child(key)
            while line := self._terminal.ask(f"{key} ({field.describe()}): ").rstrip("\n"):
                value = read_text(line, field)
                problems = JsonValidator({**schema, "required": []}).problems({key: value})
                if not problems:
                    yield key, value
                    break
                self._tell(str(problems[0]))


def _form_in(params: dict[str, Any]) -> JsonSchema:
    """Return the schema of the form to fill in, without whatever is malformed in it."""
    schema = params.get("requestedSchema")
    return without_invalid_keywords(schema)[0] if isinstance(schema, dict) else {}


def _as_reply(method: str, params: dict[str, Any], answer: Any) -> dict[str, Any] | None:
    """Put an answer in MCP's form, unless it is of the wrong kind. A form's defaults are added."""
    if answer in ("decline", "cancel"):
        return {"action": answer} if method == ELICIT else _refusal(method)
    if method == INPUT:
        return {"value": answer}
    if method != ELICIT:
        text = {"type": "text", "text": answer}
        reply = {"role": "assistant", "content": text, "model": "aifn", "stopReason": "endTurn"}
        return reply if isinstance(answer, str) else None
    fields = Shape.of(_form_in(params)).properties
    defaults = {
        k: v["default"] for k, v in fields.items() if isinstance(v, dict) and "default" in v
    }
    return {"action": "accept", "content": defaults | answer} if isinstance(answer, dict) else None


def _refusal(method: str) -> dict[str, Any]:
    """Refuse a question. Only for a form is that an answer rather than an error."""
    if method == ELICIT:
        return {"action": "cancel"}
    raise ToolError("the user did not answer the tool's question")


def _question_in(params: dict[str, Any]) -> str:
    """Return the text of an elicitation, or the last message of a sampling request."""
    match params:
        case {"message": str(text)} | {"messages": [*_, {"content": {"text": str(text)}}]}:
            return text
    return json_text.dumps(params)


def _log_line(level: str, data: Any) -> str:
    """Write a log message on one line."""
    return f"[{level}] {data if isinstance(data, str) else json_text.dumps(data)}"
