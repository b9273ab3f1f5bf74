"""Microsoft Agent Framework."""

import json
from typing import Any

from agent_framework import FunctionInvocationContext

import aifn
from aifn_frameworks.foreign import ForeignFunction, as_parsed


def adapt(tool: Any, keep: object) -> ForeignFunction:
    """Adapt a tool. The call's context is the `kwargs` of its invocation context."""
    adapted = _Adapted(tool, tool.name, tool.description, tool.parameters())
    adapted.requires_approval = tool.approval_mode not in (None, "never_require")
    return adapted


class _Adapted(ForeignFunction):
    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        tool: Any = self.underlying
        given = as_parsed(arguments)
        context = FunctionInvocationContext(tool, given, kwargs=dict(arguments.context))
        has_parser = tool.result_parser is not None
        try:
            result = await tool.invoke(
                arguments=given, context=context, skip_parsing=not has_parser
            )
        except Exception as error:
            raise self.blamed(error, arguments, tool.func) from None
        parts = result if isinstance(result, list) else [result]
        if parts and all(type(each).__name__ == "Content" for each in parts):
            return "\n".join(each.text or json.dumps(each.to_dict()) for each in parts)
        return result
