"""OpenTelemetry spans, named by its conventions for generative AI."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def span(operation: str, subject: str = "") -> Iterator[dict[str, Any]]:
    """Trace a block, which fills in the attributes. Setting `error.type` marks it as failed."""
    attributes: dict[str, Any] = {"gen_ai.operation.name": operation}
    # An application that collects spans has imported the API, so no other pays for that.
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        yield attributes
        return
    # An exception's message may quote the arguments.
    with trace.get_tracer("aifn").start_as_current_span(
        f"{operation} {subject}".strip(),
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield attributes
        except Exception as error:
            attributes["error.type"] = type(error).__name__
            raise
        finally:
            current.set_attributes(attributes)
            if "error.type" in attributes:
                current.set_status(trace.StatusCode.ERROR)
