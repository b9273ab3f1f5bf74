"""A binder and marshallers for aifn. Each acts only when it is named."""

from aifn_strategies.env import FromEnv

__all__ = ["FromEnv"]
