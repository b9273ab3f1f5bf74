"""Reading a call's arguments from a file or standard input."""

import errno
import sys
from pathlib import Path
from typing import Any

from aifn.functions.errors import ArgumentError
from aifn.functions.json import text as json_text
from aifn.functions.limits import Limits


def read_arguments(source: str, limits: Limits) -> dict[str, Any]:
    """Read a JSON object from a file, or from standard input for `-`."""
    data = read_bytes(source, limits)
    try:
        return json_text.parse_arguments(data, limits, refuse_duplicates=True)
    except ArgumentError as error:
        raise in_file(source, error) from None


def read_bytes(source: str, limits: Limits) -> bytes:
    """Read a file, refusing one past the size limit without reading it all."""
    try:
        if source == "-":
            data = _read_at_most(sys.stdin.buffer if sys.stdin else None, limits.max_bytes + 1)
        else:
            with Path(source).expanduser().open("rb") as file:
                data = _read_at_most(file, limits.max_bytes + 1)
        json_text.check_size(data, limits)
    except ArgumentError as error:
        raise in_file(source, error) from None
    except (OSError, ValueError, RuntimeError) as error:
        if source.lstrip().startswith("{"):
            raise ArgumentError(
                "--args takes a file, not JSON; pipe the JSON to --args -, or write key=value"
            ) from None
        raise ArgumentError(f"cannot read {source}: {getattr(error, 'strerror', error)}") from None
    return data


def read_document(path: Path) -> bytes:
    """Read a case file or a contract. An `OSError` says what is wrong, its size included."""
    with path.open("rb") as file:
        data = _read_at_most(file, Limits.max_bytes + 1)
    if len(data) > Limits.max_bytes:
        raise OSError(errno.EFBIG, "it is larger than the limit of 64 MiB")
    return data


def _read_at_most(stream: Any, count: int) -> bytes:
    """Read in pieces, since `read(count)` would set aside room for all of a raised limit."""
    pieces = []
    while stream and count > 0 and (piece := stream.read1(min(count, 1 << 20))):
        pieces.append(piece)
        count -= len(piece)
    return b"".join(pieces)


def in_file(source: str, error: ArgumentError) -> ArgumentError:
    """Say which file an error is about."""
    return ArgumentError(f"{'standard input' if source == '-' else source}: {error}")
