"""What `aifn invoke` is asked to call: the function, and its arguments from wherever they come."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from aifn.console.console import CommandConsole
from aifn.console.items import apply_items
from aifn.console.reading import read_arguments
from aifn.functions.declaration import shape_of
from aifn.functions.json.shape import Shape
from aifn.functions.model_errors import text_for_model

if TYPE_CHECKING:
    from aifn.console.pasted import Pasted


class Invocation:
    """A target's tool, or the one that a pasted call names."""

    def __init__(
        self, console: CommandConsole, target: str, dialect: str | None, call: str | None
    ) -> None:
        host = console.host
        self._console = console
        self._dialect = None if dialect is None else host.dialects.get(dialect)
        self._pasted: Pasted | None = None
        self._given: dict[str, Any] = {}
        if call is None:
            self.function = host.own_scope.function(target)
            return
        from aifn.console import pasted  # A plain call should not pay for the dialects.

        with console.at_home():
            self._pasted = pasted.read_pasted(call, target, host, self._dialect)
        scope = host.own_scope
        built = scope.build_one(self._pasted.tool)
        others = map(scope.build_one, host.tools_of([target]))
        scope.check_overrides(itertools.chain([built], others))
        self.function = built.unwrap()

    def arguments(self, file: str | None, items: list[str]) -> dict[str, Any]:
        """Read the arguments, and give them in the form of the tool's own schema."""
        function, dialect, limits = self.function, self._dialect, self.function.limits
        shape = Shape.of(dialect.parameters(function)) if dialect else shape_of(function)
        with self._console.at_home():
            if self._pasted:
                self._given = self._pasted.call.read_arguments(limits)
            elif file is not None:
                self._given = read_arguments(file, limits)
            apply_items(self._given, items, shape, limits)
        return dialect.restore(self._given, function) if dialect else self._given

    def show_reply(self, result: Any) -> None:
        """Write the message that takes a result back to the model."""
        assert self._pasted, "only a pasted call has a reply"
        self._console.show(self._pasted.wire.reply(self._pasted.call, result, self.function))
        self._console.point_out_mismatches(result, self.function)

    @contextlib.contextmanager
    def explaining_failure(self, *, as_reply: bool) -> Iterator[None]:
        """For a pasted call that fails, write the model's reply, and name a dialect that fits."""
        console, pasted = self._console, self._pasted
        try:
            yield
        except BaseException as error:
            failure = console.failure_of(error)
            if pasted is None or failure.kind not in ("arguments", "tool", "result"):
                raise
            if as_reply and not console.as_json:
                text = console.secrets.conceal(text_for_model(error))
                console.show(pasted.wire.error_reply(pasted.call, text))
            is_unexplained = failure.kind == "arguments" and self._dialect is None
            if is_unexplained and (
                name := pasted.likely_dialect(self._given, self.function, console.host)
            ):
                hint = f"if the model was given the {name} schema, pass --dialect {name}"
                raise replace(failure, message=f"{failure.message}; {hint}") from None
            raise
