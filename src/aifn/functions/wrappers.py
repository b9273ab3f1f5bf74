"""Functions that wrap other functions."""

from collections.abc import Mapping
from typing import Any

from aifn.functions.base import AIFunction, Forwarding
from aifn.functions.call_arguments import AIFunctionArguments, ServiceProvider
from aifn.functions.cancellation import CancellationToken


class DelegatingAIFunction(Forwarding, AIFunction):
    """A wrapper that passes everything on to the function `inner`.

    Override `invoke` to add logging, retries or the like. `invoke_json` and `invoke_sync` then go
    through it too.
    """

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        return await self.inner.invoke(AIFunctionArguments.of(arguments), cancellation=cancellation)

    async def invoke_json(
        self,
        text: str | bytes,
        *,
        context: Mapping[Any, Any] | None = None,
        services: ServiceProvider | None = None,
        cancellation: CancellationToken | None = None,
    ) -> str:
        invoke = super().invoke_json if self._intercepts() else self.inner.invoke_json
        return await invoke(text, context=context, services=services, cancellation=cancellation)

    def invoke_sync(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        invoke = super().invoke_sync if self._intercepts() else self.inner.invoke_sync
        return invoke(arguments, cancellation=cancellation)

    def _intercepts(self) -> bool:
        return getattr(self.invoke, "__func__", None) is not DelegatingAIFunction.invoke


class ApprovalRequiredAIFunction(DelegatingAIFunction):
    """Wraps a function and sets its `requires_approval`. The caller must ask for the approval."""

    requires_approval = True
