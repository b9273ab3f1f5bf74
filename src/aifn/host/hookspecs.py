"""The hooks that a plugin can implement. Each docstring is that hook's contract.

An implementation is a function of the same name, and may leave out any parameter. `config` is
always the plugin's own table, `[tool.aifn.NAME]`, with the active profile's laid over it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

import pluggy

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
    from contextlib import AbstractContextManager
    from pathlib import Path

    from aifn.chat import ChatClient
    from aifn.functions.base import AIFunction
    from aifn.functions.binding.services import Services
    from aifn.functions.binding.sources import Binder
    from aifn.functions.options import ArgumentMarshaller, ResultMarshaller
    from aifn.host.plugins import SharedResources
    from aifn.testing.fuzzing.model import FuzzRule

hookspec = pluggy.HookspecMarker("aifn")
hookimpl = pluggy.HookimplMarker("aifn")


@hookspec
def aifn_tools(config: Mapping[str, Any]) -> Iterable[object]:
    """Return the tools of the namespace that has this plugin's name.

    Each is a callable or an `AIFunction`, or a module, class or instance that stands for its
    tools. It is called once, when the namespace is first used or listed. Any module that is a
    target may implement it too, in place of having its functions collected.
    """
    raise NotImplementedError


@hookspec
def aifn_namespaces(
    keep: SharedResources, config: Mapping[str, Any], home: Path, mcp_configs: list[Path]
) -> Mapping[str, Callable[[], object]]:
    """Return further namespaces, each with a function that gives what `aifn_tools` would.

    That function is called only when its namespace is used or listed. `keep(key, make)` gives one
    object for each key, however many hosts the command makes: a connection, say. Its `close()` is
    called at the end, and its `reset()`, if it has one, whenever state is to be new. `home` is the
    folder of the project's settings, and `mcp_configs` lists the files of the setting `mcp-config`.

    If the tools may change, give an object with the methods `aifn_tools()` and `aifn_tool(name)`.
    The second lists the tools of that name, which need not be among the first's. Neither is cached.
    `keep.transcript.add(name, sign, content)` feeds `--trace`. The sign is `>` for a message that
    is sent, `<` for one that comes, and `!` for text from standard error.
    """
    raise NotImplementedError


@hookspec
def aifn_flag(config: Mapping[str, Any]) -> tuple[str, str]:
    """Return the placeholder and the help of a shared flag that has this plugin's name.

    `--NAME KEY=VALUE` then sets that key of the plugin's `config` to that text. Saved cases and
    contracts keep it.
    """
    raise NotImplementedError


@hookspec
def aifn_services(services: Services, config: Mapping[str, Any]) -> None:
    """Register services, by `services.add_instance` and `services.add_factory`.

    In a module of tools, or a package above it, this serves those tools alone. In a plugin it
    serves all tools, and gives way to their own services unless `--plugin` named it. It is called
    before the first function that it serves is built. If it raises, no such function is built.
    """


@hookspec
def aifn_binders(service_types: list[Any], config: Mapping[str, Any]) -> Mapping[str, Binder]:
    """Return binders by the names that `--binder` takes.

    A binder is a `configure_parameter_binding`. Once named, it is asked about each parameter of
    each tool and of its class's constructor. If it raises, that function is not built.
    `service_types` lists the services that those tools can be given. A `bind` function may have the
    attribute `origin`, a few words that `--dry-run` shows. Its value is never shown. A
    binder may have the attribute `parameters`, the names that the user has told it to fill: like a
    configured `bind`, each must then match a parameter.
    """
    raise NotImplementedError


@hookspec
def aifn_arg_marshallers(config: Mapping[str, Any]) -> Mapping[str, ArgumentMarshaller]:
    """Return argument marshallers by the names that `--arg-marshaller` takes.

    Each is a `marshal_arguments`: it replaces the default repairs, and validation follows it.
    """
    raise NotImplementedError


@hookspec
def aifn_result_marshallers(config: Mapping[str, Any]) -> Mapping[str, ResultMarshaller]:
    """Return result marshallers by the names that `--result-marshaller` takes.

    Each is a `marshal_result`. It should start from `aifn.to_json_value(value, declared_type)`,
    which drops the fields that the tool did not declare. Text that it returns is printed as it is.
    No return schema is published under it, unless it has the attribute `keeps_shape = True`.
    """
    raise NotImplementedError


@hookspec
def aifn_wrap_function(function: AIFunction, config: Mapping[str, Any]) -> AIFunction | None:
    """Return a wrapper of the function, usually a `DelegatingAIFunction`, or `None` to leave it.

    It is called once for each function that is built, with what earlier plugins made of it. If it
    raises, that function is not built. A function that required approval still does. This hook acts
    without being named, so an installed plugin should wrap only when its `config` asks it to.
    """


@hookspec
def aifn_resolve_target(target: str, config: Mapping[str, Any]) -> object | None:
    """Return what a target such as `openapi:spec.json` stands for, or `None` if it is not yours.

    The answer is anything that `aifn_tools` may list, or a list of such. It is asked only when no
    namespace, module or file has that name. Two plugins that both answer are an error. To say that
    the target is yours but wrong, raise an `AifnError`.
    """


@hookspec
def aifn_adapt_tool(
    tool: object, keep: SharedResources, in_test: bool, config: Mapping[str, Any]
) -> object | None:
    """Turn another framework's tool object into a callable, an `AIFunction` or a list of them.

    Return `None` for an object that is not yours. It is asked about each target, and each public
    member of a module, that is not a function, class or `AIFunction`, and about a module only if it
    has a `TOOL_SPEC`. What you return is asked about in turn, so a toolkit can give its own tools.
    The first answer wins. Recognise the object without importing its framework. To say that it is
    yours but cannot be used, raise an `AifnError`. `keep` is as for `aifn_namespaces`. `in_test` is
    true for the `aifn_host` fixture, whose tools should run on the thread and event loop of their
    caller.
    """


@hookspec
def aifn_find_tool(
    tool: object,
    nearby: Sequence[list[object]],
    keep: SharedResources,
    in_test: bool,
    config: Mapping[str, Any],
) -> object | None:
    """Return the `AIFunction` that calls a function through the server or agent that has it.

    It is asked about a function or tool that `Host.function` is given as an object. `nearby` has
    the values of the variables around the caller and the function, one list for each scope, nearest
    first. The rest is as for `aifn_adapt_tool`.
    """


@hookspec
def aifn_audit(audit: Any) -> None:
    """Show `pytest --aifn-audit` a framework's tools. It is called before any `conftest.py` loads.

    `audit.after_import(module_name, callback)` gives you the framework's module, once something has
    imported it. There, `audit.patch(owner, attribute, value)` replaces an attribute for the run.
    Hold `audit.serving(function, name, argument_keys)` around the framework's own calls of a tool.

    Call `audit.watch(function, name, describe)` for each tool. `describe()` returns an object with:
    `keys`, the key of each parameter that a model sends, by its name; `receive(sent)`, which
    returns the arguments that the function would get; `deliver(result)`, which returns the
    structured result, or `NotImplemented` if there is none; and `result_schema`, which that must
    fit. The two methods raise what the framework would, or `NotImplementedError` if they cannot
    tell, and never call the tool.
    """


@hookspec
def aifn_dialects(config: Mapping[str, Any]) -> Mapping[str, Callable[..., object]]:
    """Return dialects by the names that `--dialect` takes.

    Each is an `aifn.dialects.Dialect`, or simply a function from an `AIFunctionDeclaration` to its
    payload. `aifn check` uses one only when it is named.
    """
    raise NotImplementedError


@hookspec
def aifn_chat_clients(config: Mapping[str, Any]) -> Mapping[str, Callable[..., ChatClient]]:
    """Return makers of chat clients by the KIND of `--model KIND:NAME`.

    A maker is called with the model's NAME, and with those of these keywords that it takes:
    `base_url`, `strict`, `parameters` (members to add to each request) and `on_text` (to call with
    text as it arrives). Its client makes one request for each `get_response`, and runs no tools.
    """
    raise NotImplementedError


@hookspec
def aifn_case_keys(config: Mapping[str, Any]) -> Mapping[str, str]:
    """Return the keys that this plugin adds to a saved case, each with a one-line description.

    Their values reach `aifn_case_context` as text, in `case.keys`. A key that neither aifn nor a
    plugin declares is an error. `aifn test --schema` lists those of the installed plugins.
    """
    raise NotImplementedError


class CaseContext(Protocol):
    """What the hook `aifn_case_context` is told about a case that is about to run."""

    file: Path
    """The case file."""
    name: str
    """The case's name."""
    functions: Mapping[str, AIFunction]
    """The tools that it calls, by their targets. They are imported when this is first read."""
    keys: dict[str, str]
    """The case's keys that plugins declare, as text. Remove each that you handle."""
    records: bool
    """Whether `--record` was given."""
    recording: str | None
    """Under `--record`, set this to what you have recorded, and write no file yet.

    If the case passes, aifn runs it again in a new process, with `records` false and this text
    here. Replay from it, and write your file in an `on_pass` callback.
    """

    @property
    def fingerprint(self) -> str:
        """A digest of the case's tools, arguments and row of `each`, which survives a rename."""

    @property
    def others(self) -> Collection[str]:
        """The names of the file's other cases. One of them may be this one's too."""

    @property
    def occurrence(self) -> int:
        """How many earlier cases of the file have the same name and fingerprint."""

    def on_pass(self, callback: Callable[[], object]) -> None:
        """Have a function called when the case has ended, but only if it did not fail.

        These functions run one at a time across processes, so one can edit a file that cases share.
        """

    def masked(self, value: Any, name: str = "") -> Any:
        """Return a copy of a JSON value with its secrets masked.

        `name` is the value's key or header. A name such as `api_key` makes the value a secret.
        """

    def replace_secrets(self, value: Any, name: str, replace: Callable[[str, str], Any]) -> Any:
        """Do as `masked`, but put `replace(secret, label)` in place of each secret.

        A secret is a whole value or a span of a text, and is passed as it is spelt there. Its label
        is `$VARIABLE` if it is all or part of an environment variable, or else its name.
        """

    def learn(self, value: Any, name: str = "") -> None:
        """Remember the secrets in a JSON value, so that they are known wherever they turn up."""


@hookspec
def aifn_case_context(
    case: CaseContext, config: Mapping[str, Any]
) -> AbstractContextManager[object] | None:
    """Return a context manager to hold around a saved case and its teardown, or `None`.

    It is entered when the case's `env` is set, before its tools are imported. An exception from
    it fails the case; raise an `AifnError` for a message with no traceback.
    """


@hookspec
def aifn_fuzz_rules(config: Mapping[str, Any]) -> Mapping[str, FuzzRule]:
    """Return further rules for `aifn fuzz`, by the names that it reports and `--ignore` takes.

    A rule runs after each call, in the process that made it. It should depend only on the calls
    that it is given, since they are repeated to confirm and shorten what it has found.
    """
    raise NotImplementedError


@hookspec
def aifn_commands(config: Mapping[str, Any]) -> Mapping[str, Callable[..., object]]:
    """Return commands by name. Each is a function, sync or async, as Typer takes them.

    One with a parameter annotated `aifn.Console` also gets the shared flags, and that console: a
    host, approval and display. Whatever is printed by other means then goes to standard error. It
    is called for `--help`, and for a command that is not built in. A built-in cannot be replaced.
    """
    raise NotImplementedError
