"""For plugins whose tools run in another process or framework, and are known only by a schema."""

from aifn.functions.environment import case_environment
from aifn.functions.exchange import BreachError, ProtocolError
from aifn.functions.json.text import encode as write_json
from aifn.functions.json.text import parse as read_json
from aifn.functions.secrets import keep_secret
from aifn.remote.checking import CheckedFunction, schema_check, schema_problems
from aifn.remote.mcp import McpSession, McpTools

__all__ = [
    "BreachError",
    "CheckedFunction",
    "McpSession",
    "McpTools",
    "ProtocolError",
    "case_environment",
    "keep_secret",
    "read_json",
    "schema_check",
    "schema_problems",
    "write_json",
]
