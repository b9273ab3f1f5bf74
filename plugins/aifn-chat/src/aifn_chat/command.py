"""`aifn chat`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import aifn


def chat(
    console: aifn.Console,
    model: Annotated[
        str,
        typer.Option(metavar="KIND:NAME", help="openai:NAME, openai-chat:NAME or anthropic:NAME."),
    ],
    targets: Annotated[
        list[str] | None, typer.Argument(help="The tools to offer.", show_default=False)
    ] = None,
    prompt: Annotated[
        str | None, typer.Option(help="Say this, and end with the answer. Otherwise, read lines.")
    ] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="Use another server.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Use the strict dialect.")] = False,
    param: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=JSON", help="Add to each request, as in temperature=0."),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0.001, max=1e7, help="Stop a tool that takes longer."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approve every call.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the model's calls as cases.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the answer and the usage as JSON.")
    ] = False,
) -> None:
    """Try tools under a real model."""
    from aifn_chat.session import Session  # `--help` should not pay for this import.

    if as_json and prompt is None:
        raise aifn.AifnError("--json prints one answer, so it needs --prompt")
    session = Session(console, targets or [], timeout=timeout, yes=yes, save=save)
    options = {"base_url": base_url, "strict": strict, "parameters": _parameters(param or [])}
    client = console.host.chat_client(model, on_text=session.write, **options)
    session.hold(client, prompt)


def _parameters(pairs: list[str]) -> dict[str, Any]:
    parameters = {}
    for key, equals, text in (pair.partition("=") for pair in pairs):
        if not (key and equals):
            raise aifn.AifnError("--param takes KEY=JSON")
        try:
            parameters[key] = json.loads(text)
        except ValueError:
            parameters[key] = text
    return parameters
