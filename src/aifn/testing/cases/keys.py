"""The keys of a case file. The reader and the published JSON Schema are both made from these."""

import functools
from typing import Any

from aifn.host.plugins import Plugins, installed_plugins
from aifn.schema.walk import JsonSchema

VERSION = 1

_TEXT: JsonSchema = {"type": ["string", "number"]}
_TEXTS: JsonSchema = {"type": ["string", "number", "array"], "items": _TEXT}
_TABLE: JsonSchema = {"type": "object"}
_REASON: JsonSchema = {"type": ["string", "boolean"]}
_STEP: JsonSchema = {"$ref": "#/$defs/step"}
_STEPS: JsonSchema = {
    "type": "array",
    "items": {"anyOf": [_STEP, {"$ref": "#/$defs/group"}]},
    "minItems": 1,
}


def _key(description: str, schema: JsonSchema | None = None) -> JsonSchema:
    return {"description": description, **(schema or {})}


EXPECTATIONS = {
    "returns": _key("The result is this value."),
    "contains": _key("The result has these keys, these items, or this text."),
    "refused": _key("The arguments are refused at this path, or at each of these.", _TEXTS),
    "raises": _key("The tool raises `Type`, or `Type: a part of the message`.", _TEXT),
}
INHERITED = {
    "tool": _key("The target to call, such as `shop.quote`.", _TEXT),
    "ignore": _key("Paths of values that vary, such as `lines[].created`.", _TEXTS),
    "tolerance": _key("The difference allowed between numbers.", {"type": "number", "minimum": 0}),
    "timeout": _key("Seconds for each call.", {"type": "number"}),
    "approve": _key("Run a tool that requires approval.", {"type": ["boolean", "string"]}),
}
REPORTS = {
    "notified": _key("Like `contains`, on the notifications and questions of an MCP server."),
    "stderr": _key("Like `contains`, on what an MCP server writes to standard error."),
}
OF_CALL = {
    "args": _key("The arguments.", {"type": ["object", "null"]}),
    "capture": _key("Variables to keep, each with its path in the result or a `!regex`.", _TABLE),
    "answers": _key("The replies, in order, to the tool's questions.", {"type": "array"}),
    "reply": _key("Like `contains`, but on an MCP server's whole result.", _TABLE),
    "max-tokens": _key("The most tokens that the result may take.", {"type": "integer"}),
    **EXPECTATIONS,
    **REPORTS,
}
OF_STEP = {
    "name": _key("A name for reports.", _TEXT),
    "restart": _key("Give the MCP server a new process first.", {"type": ["boolean", "string"]}),
    **INHERITED,
    **OF_CALL,
}
OF_GROUP = {
    "together": _key("Calls that start at once.", {"type": "array", "items": _STEP, "minItems": 1}),
    "name": OF_STEP["name"],
    "restart": OF_STEP["restart"],
    **INHERITED,
}
SETTINGS = {
    "profile": _key("A profile of the project's settings.", _TEXT),
    "arg-marshaller": _key("What repairs the arguments.", _TEXT),
    "result-marshaller": _key("What writes the result.", _TEXT),
    "binder": _key("Binders that fill parameters.", _TEXTS),
    "plugin": _key("Further plugins to load.", _TEXTS),
    "mcp-config": _key("MCP clients' configuration files, whose servers to use.", _TEXTS),
    "disable": _key("Plugins to leave out.", _TEXTS),
    "message": _key("The turns of a made-up conversation."),
    "bind": _key("Trusted values for parameters.", _TABLE),
    "provide": _key("Fakes, each as `MODULE:ATTR` or `!fixture NAME`.", _TABLE),
    "patch": _key("Modules' attributes to replace, each as in `provide`.", _TABLE),
    "context": _key("The call's context.", _TABLE),
    "option": _key("The options of a made-up conversation.", _TABLE),
    "limit": _key("Limits on size and depth.", _TABLE),
    "config": _key("Plugins' own flags, by the plugin's name.", _TABLE),
}
OF_CASE = {
    **OF_STEP,
    **SETTINGS,
    "steps": _key("Calls that share their state.", _STEPS),
    "teardown": _key("Steps that run last, also after a failure.", _STEPS),
    "each": _key("Variables for each run of the case.", {"type": "array", "items": _TABLE}),
    "env": _key("Environment variables for the case.", _TABLE),
    "files": _key("A folder whose contents are copied into `tmp`.", _TEXT),
    "cwd": _key("The current folder for Python tools, such as `!var tmp`.", _TEXT),
    "skip": _key("Why the case is not run.", _REASON),
    "xfail": _key("Why the case is expected to fail.", _REASON),
    "marks": _key("pytest marks.", {"type": ["string", "array"]}),
    "fixtures": _key("pytest fixtures to request.", _TEXTS),
    "defaults": _key("With `false`, the case takes none of the file's.", {"type": "boolean"}),
}
NO_DEFAULT = ("name", "steps", "defaults")


def declared_by(plugins: Plugins) -> dict[str, str]:
    """Return the keys that plugins add to a case, each with its description."""
    answers = plugins.answers("aifn_case_keys")
    return {key: text for _, keys in answers for key, text in keys.items() if key not in OF_CASE}


@functools.cache
def of_installed_plugins() -> dict[str, str]:
    """Return the keys of the installed plugins. Loading those runs none of the project's code."""
    plugins = Plugins(installed_plugins(), warn=lambda _: None)  # The run itself will warn.
    plugins.start()
    return declared_by(plugins)


def json_schema() -> JsonSchema:
    """Describe the format, for an editor to complete and check."""
    added = {key: _key(text, _TEXT) for key, text in of_installed_plugins().items()}

    def closed(keys: dict[str, JsonSchema]) -> dict[str, Any]:
        # A merge key brings in an anchor, and a dash may be written as an underscore.
        others = {f"^{k.replace('-', '_')}$": v for k, v in keys.items() if "-" in k}
        return _TABLE | {
            "properties": keys,
            "patternProperties": others | {"^<<$": {}},
            "additionalProperties": False,
        }

    cases = {"type": ["array", "null"], "items": {"$ref": "#/$defs/case"}}
    defaults = closed({k: v for k, v in (OF_CASE | added).items() if k not in NO_DEFAULT})
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "aifn case file",
        **closed({"version": {"const": VERSION}, "defaults": defaults, "cases": cases}),
        "patternProperties": {"^x-": {}},
        "required": ["version"],
        "$defs": {
            "case": closed(OF_CASE | added),
            "step": closed(OF_STEP),
            "group": closed(OF_GROUP) | {"required": ["together"]},
        },
    }
