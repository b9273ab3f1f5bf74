"""DSPy."""

import inspect
from typing import Any

from aifn_frameworks.foreign import CalledDirectly, ForeignFunction


def adapt(tool: Any, keep: object) -> ForeignFunction:
    """Adapt a tool."""
    call = tool.acall if inspect.iscoroutinefunction(tool.func) else tool
    required = [name for name, schema in tool.args.items() if "default" not in schema]
    schema = {"type": "object", "properties": tool.args, "required": required}
    definition = {"name": tool.name, "description": tool.desc, "parameters": schema}
    return CalledDirectly(tool, definition, lambda given: call(**given), tool.func)
