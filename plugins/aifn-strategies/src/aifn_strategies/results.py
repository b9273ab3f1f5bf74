"""What the result marshallers have in common."""

from collections.abc import Callable
from typing import Any

import aifn


def on_json(write: Callable[[Any], str]) -> Callable[[object, Any, aifn.CancellationToken], object]:
    """Make a result marshaller of a function that writes a JSON value as text."""

    def marshal(value: object, declared_type: Any, cancellation: aifn.CancellationToken) -> object:
        # By the declared type first, so that no format shows a field that JSON would not.
        result = aifn.to_json_value(value, declared_type)
        parts = result if isinstance(result, list | tuple | set | frozenset) else [result]
        return result if any(isinstance(part, aifn.AIContent) for part in parts) else write(result)

    marshal.__doc__ = write.__doc__
    return marshal
