"""The hooks. This module is imported at every start, so each hook imports what it offers."""

from collections.abc import Callable, Mapping
from typing import Any

from aifn import hookimpl

Offers = Mapping[str, Callable[..., Any]]

_SETTINGS = {"env": {}, "truncate": 4000}


def _setting(config: Mapping[str, Any], name: str) -> Any:
    for key in config:
        if key not in _SETTINGS:
            raise ValueError(f"the setting strategies takes env and truncate, not {key!r}")
    return config.get(name, _SETTINGS[name])


@hookimpl
def aifn_binders(config: Mapping[str, Any]) -> Offers:
    from aifn_strategies.env import env_binder

    return {"env": env_binder(_setting(config, "env"))}


@hookimpl
def aifn_arg_marshallers() -> Offers:
    from aifn_strategies.lenient import lenient

    return {"lenient": lenient}


@hookimpl
def aifn_result_marshallers(config: Mapping[str, Any]) -> Offers:
    from aifn_strategies.results import on_json, to_markdown, to_yaml, truncator

    return {
        "yaml": on_json(to_yaml),
        "markdown": on_json(to_markdown),
        "truncate": on_json(truncator(_setting(config, "truncate"))),
    }
