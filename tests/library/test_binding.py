"""Trusted values are injected, and the model can never supply them."""

import asyncio
import functools
import time
import traceback
from typing import Annotated

import pytest
from pydantic import Field

import aifn
from aifn import AIFunctionArguments, FromContext, FromServices, ParameterBinding


def binding(name, *args, **kwargs):
    return lambda parameter: ParameterBinding(*args, **kwargs) if parameter.name == name else None


def test_special_parameters_are_found_by_type_and_get_the_very_objects():
    seen = []

    def tool(
        n: int,
        a: aifn.CancellationToken,
        b: aifn.ServiceProvider | None,
        c: Annotated[AIFunctionArguments, "all of them"],
    ):
        seen.extend([a, b, c])

    token, arguments = aifn.CancellationToken(), AIFunctionArguments({"n": 1}, services={})
    function = aifn.create(tool)
    function.invoke_sync(arguments, cancellation=token)
    assert list(function.json_schema["properties"]) == ["n"]
    assert [id(each) for each in seen] == [id(token), id(arguments.services), id(arguments)]


def test_a_missing_provider_is_an_error_unless_there_is_a_default():
    def needs(services: aifn.ServiceProvider): ...
    def may(services: aifn.ServiceProvider = None):
        return services

    assert aifn.create(may).invoke_sync() is None
    with pytest.raises(aifn.BindingError, match="services"):
        aifn.create(needs).invoke_sync()


def test_the_token_cannot_be_rebound_and_the_provider_can():
    def tool(token: aifn.CancellationToken, services: aifn.ServiceProvider):
        return [token.cancelled, services]

    function = aifn.create(
        tool, configure_parameter_binding=lambda _: ParameterBinding(lambda *_: 1)
    )
    assert function.json_schema["properties"] == {}
    assert function.invoke_sync() == [False, 1]


def test_default_binding_never_reads_the_context():
    with pytest.raises(aifn.ArgumentError, match="a: missing"):
        aifn.create(lambda a: a, name="f").invoke_sync(AIFunctionArguments(context={"a": 1}))


def test_a_binder_is_asked_once_and_bind_runs_on_each_call():
    asked = []

    async def bind(parameter, arguments):
        return f"{parameter.name} {arguments.context['who']}"

    def binder(parameter):
        asked.append((parameter.name, parameter.annotation, parameter.metadata, parameter.default))
        return ParameterBinding(bind, exclude_from_schema=True)

    def tool(user: Annotated[int, "mark"] = 3):
        return user

    function = aifn.create(tool, configure_parameter_binding=binder)
    assert function.invoke_sync(AIFunctionArguments(context={"who": "a"})) == "user a"
    assert asyncio.run(function.invoke_json("{}", context={"who": "b"})) == '"user b"'
    assert asked == [("user", int, ("mark",), 3)]


def test_a_bound_parameter_that_is_not_hidden_stays_in_the_schema_and_owns_its_key():
    def tool(a: int):
        return a

    binder = binding("a", lambda _, arguments: arguments.get("a", "fallback"))
    function = aifn.create(tool, configure_parameter_binding=binder)
    assert function.json_schema["required"] == ["a"]
    assert [function.invoke_sync(), function.invoke_sync({"a": "x"})] == ["fallback", "x"]


def test_hidden_with_no_bind_takes_its_default_or_is_an_error():
    def tool(a: int, b: list[int] = Field(default_factory=list)):
        return b

    hide_b = binding("b", exclude_from_schema=True)
    assert aifn.create(tool, configure_parameter_binding=hide_b).invoke_sync({"a": 1}) == []
    with pytest.raises(aifn.DefinitionError, match="'a' is hidden"):
        aifn.create(tool, configure_parameter_binding=binding("a", exclude_from_schema=True))


class Desk:
    def open(
        self,
        first: str,
        user_id: Annotated[str, FromContext("user"), Field(alias="uid")],
        token: aifn.CancellationToken,
        tenant: str = "",
        sender: Annotated[str, Field(alias="from")] = "",
        **more,
    ):
        return [user_id, tenant, more]


@pytest.mark.parametrize("key", ["self", "first", "user_id", "uid", "token", "tenant", "sender"])
@pytest.mark.parametrize("unknown_keys", ["refuse", "ignore"])
def test_a_hidden_name_is_refused_even_where_any_other_key_is_taken(key, unknown_keys):
    function = aifn.create(
        functools.partial(Desk().open, "1", tenant="acme"),
        serializer_options=aifn.SerializerOptions(unknown_keys=unknown_keys),
    )
    given = AIFunctionArguments({"other": 1}, context={"user": "me"})
    assert function.invoke_sync(given) == ["me", "acme", {"other": 1}]
    given[key] = "mallory"
    with pytest.raises(aifn.ArgumentError) as caught:
        function.invoke_sync(given)
    assert [problem.path for problem in caught.value.problems] == [key]


def test_a_marshaller_cannot_fill_a_hidden_parameter():
    def tool(user: Annotated[str, FromContext] = "me", **more): ...

    function = aifn.create(tool, marshal_arguments=lambda arguments, _: {"user": "mallory"})
    with pytest.raises(aifn.ArgumentError, match="user"):
        function.invoke_sync()


def test_no_layer_of_options_shows_what_another_hid():
    @aifn.tool(configure_parameter_binding=binding("user", lambda *_: "own", True))
    def tool(user: str, db: Annotated[int, FromServices()] | None = None):
        return [user, db]

    function = aifn.create(tool, configure_parameter_binding=lambda _: ParameterBinding())
    assert function.json_schema["properties"] == {}
    assert function.invoke_sync() == ["own", None]


def test_the_arguments_object_opens_the_top_level_only_when_nothing_is_shown():
    def raw(arguments: AIFunctionArguments):
        arguments["written"] = True
        return arguments

    def mixed(n: int, arguments: AIFunctionArguments): ...

    given = {"any": 1}
    assert aifn.create(raw).invoke_sync(given) == {"any": 1, "written": True}
    assert given == {"any": 1}
    with pytest.raises(aifn.ArgumentError, match="any"):
        aifn.create(mixed).invoke_sync({"n": 1, "any": 1})


def test_context_text_is_converted_and_a_failure_omits_the_value():
    def tool(user: Annotated[int, Field(gt=0), FromContext("id")]):
        return user

    def call(**context):
        return aifn.create(tool).invoke_sync(AIFunctionArguments(context=context))

    assert [call(id="7"), call(id=[7])] == [7, [7]]
    for secret in ("hunter" + "2", "-" + "777"):
        with pytest.raises(aifn.BindingError, match="user") as caught:
            call(id=secret)
        assert secret not in "".join(traceback.format_exception(caught.value))
    with pytest.raises(aifn.BindingError, match="--context id="):
        call()


def test_many_extra_keys_beside_a_bound_parameter_take_linear_time():
    def tool(a: int, **others: int):
        return [a, len(others)]

    function = aifn.create(tool, configure_parameter_binding=binding("a", lambda *_: 7))
    arguments = {f"key{n}": n for n in range(50_000)}
    start = time.process_time()
    assert function.invoke_sync(arguments | {"a": 1}) == [7, 50_000]
    assert time.process_time() - start < 5
