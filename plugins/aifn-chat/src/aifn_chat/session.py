"""One conversation at the command line: what is shown of it, asked about, and kept."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import aifn
from aifn import chat


class Session:
    """The model's text goes to standard output, and its calls to standard error."""

    def __init__(
        self,
        console: aifn.Console,
        targets: list[str],
        *,
        timeout: float | None,
        yes: bool,
        save: Path | None,
        save_eval: Path | None,
    ) -> None:
        self._console = console
        self._yes = yes
        self._recorder = aifn.CaseRecorder(console, save) if save else None
        self._evals = aifn.EvalRecorder(console, save_eval, targets) if save_eval else None
        self._tools = {
            name: _Watched(function, name, console, timeout, self._recorder)
            for name, function in console.host.offered(*targets).items()
        }
        self._has_written = False

    def hold(self, model: chat.ChatClient, prompt: str | None) -> None:
        """Answer one prompt, or each line that the user gives."""
        history, properties = self._console.host.conversation()
        options = chat.ChatOptions(tools=[*self._tools.values()], additional_properties=properties)
        client = chat.FunctionInvokingChatClient(
            _Shown(model, self), approve=self._approve, on_result=self._show_result
        )
        try:
            for text in self._lines() if prompt is None else [prompt]:
                history.append(chat.ChatMessage("user", text))
                response = self._console.run(client.get_response(history, options))
                if response.refusal:
                    refusal = f"the request was refused: {response.refusal}"
                    if prompt is not None:
                        raise aifn.AifnError(refusal)
                    self._console.note(refusal)
                    history.pop()  # Or every later turn would be refused for its sake.
                    continue
                if self._evals and response.messages and not response.is_cut_off:
                    self._evals.save(history, response.messages[0])
                history += response.messages
                self._conclude(response)
        finally:
            if self._recorder:
                self._recorder.save()
            if hasattr(model, "aclose"):
                self._console.run(model.aclose())

    def _lines(self) -> Iterator[str]:
        while (line := self._console.read_line("you> ")) is not None:
            if line.strip():
                yield line

    def _conclude(self, response: chat.ChatResponse) -> None:
        if response.messages and response.messages[-1].calls:
            raise aifn.AifnError("the model was still making calls after 40 rounds")
        if response.is_cut_off and not response.text and not response.usage.output_tokens:
            raise aifn.AifnError("the server sent no answer; is --base-url that of its API?")
        if response.is_cut_off:
            self._console.warn("the model's answer was cut off")
        if self._console.as_json:
            calls = [*_calls_in(response)]
            self._console.show(
                {"text": response.text, "calls": calls, "usage": asdict(response.usage)}
            )

    def write(self, text: str) -> None:
        """Show some of the model's text."""
        if text and not self._console.as_json:
            self._console.write(text)
            self._has_written = True

    def end_reply(self, text: str = "") -> None:
        """End the line. A client that does not stream has its whole text shown now."""
        if not self._has_written:
            self.write(text)
        if self._has_written:
            self.write("\n")
        self._has_written = False

    def _approve(self, call: chat.FunctionCallContent) -> bool:
        assert isinstance(call.arguments, Mapping), "the loop has read them"
        try:
            self._console.approve(self._tools[call.name], call.arguments, self._yes)
        except aifn.ArgumentError:
            raise
        except aifn.AifnError as error:
            self._console.note(str(error))
            return False
        return True

    def _show_result(
        self, call: chat.FunctionCallContent, result: chat.FunctionResultContent, seconds: float
    ) -> None:
        error = result.exception
        if error and not isinstance(error, aifn.AifnError):
            outcome = f"{type(error).__name__}: {error}"
        else:
            outcome = result.result if result.is_error else _as_text(result.result)
        self._console.note(f"→ {call.name} {call.arguments_text}")
        mark = "✗" if result.is_error else "←"
        self._console.note(f"{mark} {outcome}  ({seconds * 1000:.1f} ms)")


class _Shown:
    def __init__(self, model: chat.ChatClient, session: Session) -> None:
        self._model = model
        self._session = session

    async def get_response(
        self, messages: Iterable[chat.ChatMessage], options: chat.ChatOptions | None = None
    ) -> chat.ChatResponse:
        text = ""
        try:
            response = await self._model.get_response(messages, options)
            text = response.text
        finally:
            self._session.end_reply(text)
        return response


class _Watched(aifn.DelegatingAIFunction):
    """Gives a call the console's spinner and timeout, and records it."""

    def __init__(
        self,
        inner: aifn.AIFunction,
        name: str,
        console: aifn.Console,
        timeout: float | None,
        recorder: aifn.CaseRecorder | None,
    ) -> None:
        super().__init__(recorder.recording(inner) if recorder else inner)
        self._console = console
        self._timeout = timeout
        self.name = name

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: aifn.CancellationToken | None = None,
    ) -> Any:
        with self._console.calling(self, self._timeout):
            return await self.inner.invoke(arguments, cancellation=self._console.cancellation)


def _calls_in(response: chat.ChatResponse) -> Iterator[dict[str, Any]]:
    for reply, answers in itertools.pairwise(response.messages):
        for call, answer in zip(reply.calls, answers.results, strict=False):
            outcome = {"error" if answer.is_error else "result": answer.result}
            yield {"tool": call.name, "args": call.arguments, **outcome}


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)
