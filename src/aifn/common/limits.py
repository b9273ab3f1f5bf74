"""Bounds on what one call may take in and give out."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Size limits. Arguments or a result that exceed one are refused."""

    max_bytes: int = 64 * 1024 * 1024
    """The size of the arguments, and of the result, as JSON text."""
    max_depth: int = 128
    """Levels of arrays and objects, in the arguments and in the result."""
    max_items: int = 1_000_000
    """How many items a tool that is a generator may yield."""

    @property
    def size_limit(self) -> str:
        """`max_bytes` in words, for a message."""
        mebibytes, rest = divmod(self.max_bytes, 1024 * 1024)
        return (
            f"the limit of {f'{self.max_bytes} bytes' if rest else f'{mebibytes} MiB'} (max_bytes)"
        )
