"""The base of the functions that stand for another framework's tool."""

import abc
from collections.abc import Mapping
from typing import Any

import aifn


class ForeignFunction(aifn.AIFunction):
    """Repairs and checks nothing: what the framework does with the arguments is what is tested."""

    @abc.abstractmethod
    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        """Call the tool by its framework's own path."""

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: aifn.CancellationToken | None = None,
    ) -> Any:
        running = self._surviving_exit(aifn.AIFunctionArguments(arguments))
        return aifn.to_json_value(await (cancellation.run(running) if cancellation else running))

    async def _surviving_exit(self, arguments: aifn.AIFunctionArguments) -> Any:
        try:
            return await self.run(arguments)
        except SystemExit as error:  # Out of a task, it would end the event loop.
            raise RuntimeError(f"the tool called sys.exit({error.code!r})") from error
