"""CrewAI."""

from typing import Any

from crewai.utilities.agent_utils import convert_tools_to_openai_schema

from aifn_frameworks.foreign import CalledDirectly, ForeignFunction


def adapt(tool: Any, keep: object) -> ForeignFunction:
    """Adapt a tool, with the definition and the function that CrewAI's executor uses."""
    [payload], functions, *_ = convert_tools_to_openai_schema([tool])
    run, code = functions[payload["function"]["name"]], getattr(tool, "func", None) or tool._run
    return CalledDirectly(tool, payload["function"], lambda given: run(**given), code)
