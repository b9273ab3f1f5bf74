"""The base of the functions that stand for another framework's tool."""

import abc
import asyncio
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
        loop, token = asyncio.get_running_loop(), cancellation or aifn.CancellationToken()
        task = loop.create_task(self._surviving_exit(aifn.AIFunctionArguments(arguments)))
        with token.watching(lambda: loop.call_soon_threadsafe(task.cancel)):
            return aifn.to_json_value(await task)

    async def _surviving_exit(self, arguments: aifn.AIFunctionArguments) -> Any:
        try:
            return await self.run(arguments)
        except SystemExit as error:  # Out of a task, it would end the event loop.
            raise RuntimeError(f"the tool called sys.exit({error.code!r})") from error
