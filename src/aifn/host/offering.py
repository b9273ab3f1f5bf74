"""The names under which tools are offered to a model."""

import re
from collections import Counter

from aifn.functions.base import AIFunction
from aifn.functions.errors import AifnError
from aifn.host.hosted import HostedFunction

_LONGEST_NAME = 64


def by_unique_name(functions: list[AIFunction]) -> dict[str, AIFunction]:
    """Key tools by their names. Those that share one go by their targets, as in `git_status`."""
    counts, offered = Counter(function.name for function in functions), {}
    for function in functions:
        qualified = re.sub(r"[^A-Za-z0-9_-]", "_", target_of(function))[-_LONGEST_NAME:]
        if (name := function.name if counts[function.name] == 1 else qualified) in offered:
            raise AifnError(f"two tools would be called {name!r}; offer only one of them")
        offered[name] = function
    return offered


def target_of(function: AIFunction) -> str:
    """Return what a user types for a tool."""
    hosted = function.find(HostedFunction)
    return hosted.target if hosted else function.name
