"""Microsoft Agent Framework."""

from typing import Any

from agent_framework import AgentSession, FunctionInvocationContext

import aifn
from aifn_frameworks import common


def adapt(tool: Any) -> common.ForeignFunction:
    """Adapt a tool. The call's context is the `kwargs` of its invocation context."""
    adapted = _Adapted(tool, tool.name, tool.description, tool.parameters())
    adapted.requires_approval = tool.approval_mode not in (None, "never_require")
    return adapted


class _Adapted(common.ForeignFunction):
    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        tool: Any = self.underlying
        counts = {"invocation_count": 0, "invocation_exception_count": 0}  # Its limits heed them.
        common.lasting(("usage", id(tool)), lambda: vars(tool).update(counts))
        given, known = common.as_parsed(arguments), arguments.context
        session = AgentSession(session_id="aifn")
        session.state = common.lasting_state("microsoft", common.object_in(known, "session_state"))
        context = FunctionInvocationContext(tool, given, session=session, kwargs=dict(known))
        has_parser = callable(tool.result_parser)
        try:
            value = await tool.invoke(arguments=given, context=context, skip_parsing=not has_parser)
        except Exception as error:
            raise self.blamed(error, arguments, tool.func) from None
        if value is None:
            return None
        parts: list[Any] = [*map(_part_in, tool.parse_result(value))]
        if all(isinstance(part, str) for part in parts):
            return common.result_as_seen(value, "\n".join(parts))
        return common.result_of_parts(parts)


def _part_in(content: Any) -> str | aifn.AIContent:
    if content.type in ("data", "uri"):
        return common.content_of(content.uri, content.media_type)
    return str(content.text) if content.type == "text" else common.shown(content.to_dict())
