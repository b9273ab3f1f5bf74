"""A host's part in conversations: plugins' chat clients, and a made-up one around a call."""

import contextlib
import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from aifn.chat.loop import FunctionInvocationContext, as_current, current_context
from aifn.chat.messages import ChatClient, ChatMessage, ChatOptions, FunctionCallContent
from aifn.common.errors import ConfigurationError
from aifn.common.wording import join
from aifn.functions.base import AIFunction
from aifn.functions.inputs import AIFunctionArguments
from aifn.host.plugins import Plugins
from aifn.host.strategies import choose, offers_of


def client_for(model: str, options: Mapping[str, Any], plugins: Plugins) -> ChatClient:
    """Make a client, giving its maker the options that it takes and refusing any other in use."""
    offers = offers_of(plugins, "aifn_chat_clients")
    kind, _, name = model.partition(":")
    if not name:
        kinds = join(sorted(f"{offer.name}:NAME" for offer in offers) or ["KIND:NAME"])
        raise ConfigurationError(f"write the model as {kinds}")
    maker = choose("chat client", kind, offers, plugins).function
    parameters = inspect.signature(maker).parameters
    is_open = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    taken = {key: value for key, value in options.items() if is_open or key in parameters}
    for key in options.keys() - taken.keys() - {"on_text"}:
        if options[key]:
            raise ConfigurationError(f"the chat client {kind!r} takes no {key}")
    client: ChatClient = maker(name, **taken)
    return client


def history_of(messages: Sequence[tuple[Any, str]]) -> list[ChatMessage]:
    """Make messages of roles and texts."""
    return [ChatMessage(role, text) for role, text in messages]


def around(
    function: AIFunction,
    arguments: AIFunctionArguments,
    messages: Sequence[tuple[Any, str]],
    properties: Mapping[str, Any],
) -> contextlib.AbstractContextManager[None]:
    """Give a call the context of a model's only call, unless it has a real one."""
    if current_context():
        return contextlib.nullcontext()
    call = FunctionCallContent("call_1", function.name, dict(arguments))
    history = [*history_of(messages), ChatMessage("assistant", call)]
    options = ChatOptions(tools=[function], additional_properties=copy.deepcopy(dict(properties)))
    return as_current(
        FunctionInvocationContext(
            function=function, call=call, arguments=arguments, messages=history, options=options
        )
    )
