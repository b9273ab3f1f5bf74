"""What tools and their results take of a model's context."""

import importlib.util
from collections.abc import Iterable
from typing import Any

from aifn.console.failures import Failure
from aifn.functions.content import is_media
from aifn.functions.results.result_type import contents_of, text_of
from aifn.schema import text as json_text
from aifn.schema.text import Limits

ENCODING = "o200k_base"
ACCURACY = (
    f"The count is exact for this text in OpenAI's tokenizer {ENCODING}, and an estimate for other "
    "providers. Each provider also adds some text of its own."
)
_LONGEST_RESULTS = {"Gemini CLI": 40_000, "Claude Code": 50_000}


def can_count() -> bool:
    """Return whether the tokenizer is installed."""
    return importlib.util.find_spec("toktok") is not None


def count(values: Iterable[Any]) -> list[int]:
    """Count the tokens of each text, or of any other value as compact JSON."""
    if not can_count():
        raise Failure("usage", "to count tokens, install aifn-kit with its extra `tokens`")
    import toktok

    texts = (
        v.encode(errors="replace") if isinstance(v, str) else json_text.encode(v) for v in values
    )
    return [*toktok.batch_count([text.decode() for text in texts], ENCODING)]


def text_of_result(result: Any, limits: Limits) -> str:
    """Return the text that a model is sent for a result. Images are left out."""
    return "\n".join(text_of(each) for each in contents_of(result, limits) if not is_media(each))


def truncation(result: Any, limits: Limits) -> str | None:
    """Say which clients would not show a model all of a result, if any."""
    size = len(text_of_result(result, limits))
    clients = [f"{name} ({most:,})" for name, most in _LONGEST_RESULTS.items() if size > most]
    if not clients:
        return None
    return f"the result has {size:,} characters, more than {' or '.join(clients)} shows a model"
