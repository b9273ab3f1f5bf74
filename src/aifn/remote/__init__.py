"""For plugins whose tools run in another process or framework, and are known only by a schema.

Most of this package is MCP: `McpTools` makes functions of a server's tools, over an `McpSession`
that a plugin supplies. `CheckedFunction` is the base for any other tool of that kind.
"""

from aifn.common.scoped import case_environment, scope_state
from aifn.common.secrets import keep_secret
from aifn.functions.exchange import BreachError, HTTPError, ProtocolError
from aifn.remote.functions import CheckedFunction, McpSession, schema_check, schema_problems
from aifn.remote.mcp import McpTools
from aifn.schema.text import encode as write_json
from aifn.schema.text import parse as read_json

__all__ = [
    "BreachError",
    "CheckedFunction",
    "HTTPError",
    "McpSession",
    "McpTools",
    "ProtocolError",
    "case_environment",
    "keep_secret",
    "read_json",
    "schema_check",
    "schema_problems",
    "scope_state",
    "write_json",
]
