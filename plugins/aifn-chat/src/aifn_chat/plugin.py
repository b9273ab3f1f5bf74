"""The hooks. This module is imported at every start, and an SDK only when its model is named."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from aifn import hookimpl


@hookimpl
def aifn_commands() -> Mapping[str, Callable[..., Any]]:
    from aifn_chat.command import chat, evaluate

    return {"chat": chat, "eval": evaluate}


@hookimpl
def aifn_chat_clients() -> Mapping[str, Callable[..., Any]]:
    return {
        "openai": _lazily("responses", "ResponsesClient", "OpenAI Responses."),
        "openai-chat": _lazily(
            "completions", "CompletionsClient", "Chat Completions, or a local server."
        ),
        "anthropic": _lazily("messages", "MessagesClient", "Anthropic Messages."),
    }


def _lazily(module: str, name: str, summary: str) -> Callable[..., Any]:
    def make(model: str, **options: Any) -> Any:
        return getattr(importlib.import_module(f"aifn_chat.{module}"), name)(model, **options)

    make.__doc__ = summary
    return make
