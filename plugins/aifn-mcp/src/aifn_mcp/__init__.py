"""MCP for aifn: `aifn serve`, and any server as a namespace."""
