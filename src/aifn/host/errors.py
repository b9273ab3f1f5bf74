"""What can go wrong before there is a function to call."""

from aifn.functions.errors import AifnError


class HostError(AifnError):
    """The base of the host's errors. When the user's code is at fault, that is the `__cause__`."""


class ConfigurationError(HostError):
    """A setting or a flag is wrong."""


class TargetError(HostError):
    """A target names no tool, or more than one thing."""


class TargetNotFoundError(TargetError):
    """Nothing at all goes by that name, so a plugin may yet know it."""


class LoadError(HostError):
    """A module, or a plugin that was needed, failed."""


def is_message(error: BaseException | None) -> bool:
    """Say whether a plugin raised this to tell the user something, so that it needs no trace."""
    return type(error) is AifnError


def summarize(error: BaseException) -> str:
    """Give an exception's type and message on one line."""
    if isinstance(error, SystemExit):
        return f"SystemExit: it called sys.exit({'' if error.code is None else repr(error.code)})"
    try:
        message = " ".join(str(error).split())
    except Exception:
        message = ""
    if isinstance(error, AifnError):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
