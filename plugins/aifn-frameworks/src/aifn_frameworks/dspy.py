"""DSPy."""

import inspect
from typing import Any

from aifn_frameworks.foreign import CalledDirectly, ForeignFunction


def adapt(tool: Any, keep: object) -> ForeignFunction:
    """Adapt a tool."""
    call = tool.acall if inspect.iscoroutinefunction(tool.func) else tool
    declared = tool.as_function_tool()
    definition = {key: getattr(declared, key) for key in ("name", "description", "parameters")}
    return CalledDirectly(tool, definition, lambda given: call(**given), tool.func)
