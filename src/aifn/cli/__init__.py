"""The `aifn` command."""
