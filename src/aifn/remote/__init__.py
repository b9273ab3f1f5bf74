"""Tools that run elsewhere, of which aifn knows only the schemas."""

from aifn.remote.checking import CheckedFunction, schema_problems
from aifn.remote.mcp import McpSession, McpTools

__all__ = ["CheckedFunction", "McpSession", "McpTools", "schema_problems"]
