"""How each command's help looks, and its example."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

EXAMPLES = {
    "list": "aifn list billing",
    "schema": "aifn schema billing.refund --dialect openai-strict",
    "invoke": "aifn invoke billing.refund order_id=7 amount=19.90",
    "repl": "aifn repl billing.py",
    "check": "aifn check billing --dialect anthropic",
    "tokens": "aifn tokens billing --max 5000",
    "test": "aifn test tests -k refund",
    "snapshot": "aifn snapshot billing --output tests/contract.json",
    "diff": "aifn diff tests/contract.json",
    "fuzz": "aifn fuzz billing.quote --save tests/found.aifn.yaml",
    "generate": "aifn generate billing --output tests/billing.aifn.yaml",
    "plugins": "aifn plugins",
    "new-plugin": "aifn new-plugin acme-tools",
}


class _BareFlags:
    """Typer writes `<bool>` after a flag, as if it took a value."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        for flag in (each for each in self.get_params(ctx) if getattr(each, "is_flag", False)):  # type: ignore[attr-defined]
            flag.metavar = ""
        super().format_help(ctx, formatter)  # type: ignore[misc]


class Command(_BareFlags, TyperCommand):
    """A command whose flags show no type."""


class Group(_BareFlags, TyperGroup):
    """The same for `aifn` itself."""


def presentation(name: str) -> dict[str, Any]:
    """Give Typer's options for a command. A plugin's command has its example in its docstring."""
    return {"cls": Command, "epilog": f"Example: `{EXAMPLES[name]}`" if name in EXAMPLES else None}
