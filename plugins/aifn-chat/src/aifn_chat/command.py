"""`aifn chat` and `aifn eval`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import aifn

_MODELS = "openai:NAME, openai-chat:NAME or anthropic:NAME."
_BaseUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="Send requests to this server instead.")
]
_Strict = Annotated[bool, typer.Option("--strict", help="Use the provider's strict mode.")]
_Parameters = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=JSON", help="Add a parameter to each request, as in temperature=0."),
]


def chat(
    console: aifn.Console,
    model: Annotated[str, typer.Option(metavar="KIND:NAME", help=_MODELS)],
    targets: Annotated[
        list[str] | None, typer.Argument(help="The tools to offer.", show_default=False)
    ] = None,
    prompt: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Send this one prompt, print the answer and exit."),
    ] = None,
    base_url: _BaseUrl = None,
    strict: _Strict = False,
    param: _Parameters = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", min=0.001, max=1e7, help="End the command if a tool takes longer."
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approve every call.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the model's calls as test cases.")
    ] = None,
    save_eval: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save each turn as an eval.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the answer, the calls and the usage as JSON.")
    ] = False,
) -> None:
    """Try tools under a real model.

    Example:
        aifn chat billing --model anthropic:MODEL --prompt "Refund order 7."
    """
    from aifn_chat.session import Session  # `--help` should not pay for this import.

    if as_json and prompt is None:
        raise aifn.AifnError("--json prints one answer, so it needs --prompt")
    session = Session(
        console, targets or [], timeout=timeout, yes=yes, save=save, save_eval=save_eval
    )
    options = {"base_url": base_url, "strict": strict, "parameters": _parameters(param or [])}
    client = console.host.chat_client(model, on_text=session.write, **options)
    session.hold(client, prompt)


def evaluate(
    console: aifn.Console,
    model: Annotated[
        list[str], typer.Option(metavar="KIND:NAME", help=f"{_MODELS} Repeat it to compare.")
    ],
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="Files called *.evals.yaml, or folders of them.", show_default=False),
    ] = None,
    repeat: Annotated[int, typer.Option(min=1, metavar="N", help="Ask each eval N times.")] = 1,
    min_pass: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            metavar="RATE",
            help="The share of runs that must pass. Without it or a baseline, all must.",
        ),
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="RUN.json", help="Fail on a drop from this earlier --json run."),
    ] = None,
    concurrency: Annotated[
        int, typer.Option(min=1, max=100, metavar="N", help="The most requests at a time.")
    ] = 4,
    base_url: _BaseUrl = None,
    strict: _Strict = False,
    param: _Parameters = None,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a JUnit report for CI.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the run as JSON.")] = False,
) -> None:
    """Check that a model answers prompts with the right calls. No tool runs.

    Example:
        aifn eval tests --model anthropic:MODEL --repeat 10
    """
    options = {"base_url": base_url, "strict": strict, "parameters": _parameters(param or [])}
    clients = {name: console.host.chat_client(name, **options) for name in dict.fromkeys(model)}
    evaluation = aifn.Evaluation(
        console,
        repeat=repeat,
        min_pass=min_pass,
        concurrency=concurrency,
        baseline=baseline,
        junit=junit,
    )
    try:
        raise typer.Exit(evaluation.run(paths or [], clients))
    finally:
        if not console.is_stopping:
            for client in clients.values():
                if hasattr(client, "aclose"):
                    console.run(client.aclose())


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
