"""Subclasses, wrappers and declarations."""

import ast
import asyncio
import importlib
import inspect
import subprocess
import sys
from typing import Annotated

import pytest

import aifn


def whoami(user: Annotated[str, aifn.FromContext()] = "nobody") -> str:
    """Say who is asking."""
    return user


class SignedIn(aifn.DelegatingAIFunction):
    async def invoke(self, arguments=None, *, cancellation=None):
        arguments = aifn.AIFunctionArguments.of(arguments)
        arguments.context["user"] = "ada"
        return await super().invoke(arguments, cancellation=cancellation)


def test_a_subclass_needs_only_invoke():
    class Echo(aifn.AIFunction):
        async def invoke(self, arguments=None, *, cancellation=None):
            return dict(arguments)

    echo = Echo()
    assert (echo.name, echo.description, echo.json_schema) == ("Echo", "", {})
    assert (echo.return_json_schema, echo.underlying, echo.additional_properties) == (
        None,
        None,
        {},
    )
    assert SignedIn(echo).invoke_sync({"a": 1}) == {"a": 1}
    assert asyncio.run(echo.invoke_json('{"a": 1.10}')) == '{"a":1.10}'


def test_a_wrapper_acts_on_every_kind_of_call_and_forwards_the_rest():
    inner = aifn.create(whoami, additional_properties={"owner": "ops"})
    outer = aifn.DelegatingAIFunction(SignedIn(inner))
    assert outer.invoke_sync() == asyncio.run(outer.invoke()) == "ada"
    assert asyncio.run(outer.invoke_json("")) == '"ada"'
    for name in ("name", "description", "json_schema", "return_json_schema", "underlying"):
        assert getattr(outer, name) == getattr(inner, name)
    assert outer.additional_properties == {"owner": "ops"}
    outer.name = "renamed"
    assert (outer.name, inner.name) == ("renamed", "whoami")
    with pytest.raises(TypeError):
        aifn.DelegatingAIFunction(None)


def test_the_approval_mark_is_found_at_any_depth_and_asks_nobody():
    marked = aifn.ApprovalRequiredAIFunction(aifn.create(whoami))
    declaration = SignedIn(marked).as_declaration()
    assert declaration.requires_approval
    assert declaration.find(aifn.ApprovalRequiredAIFunction) is marked
    assert not isinstance(declaration, aifn.AIFunction)
    assert (declaration.name, marked.invoke_sync()) == ("whoami", "nobody")


def test_a_declaration_needs_a_name():
    assert aifn.AIFunctionDeclaration("f", None, {"type": "object"}).description == ""
    with pytest.raises(aifn.DefinitionError):
        aifn.AIFunctionDeclaration("")


def test_type_checkers_see_the_names_that_are_exported():
    nodes = ast.walk(ast.parse(inspect.getsource(aifn)))
    declared = {
        alias.asname: getattr(importlib.import_module(node.module), alias.name)
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module != "typing"
        for alias in node.names
    }
    assert declared == {name: getattr(aifn, name) for name in aifn.__all__}


def test_marking_tools_and_hooks_loads_no_pydantic():
    code = (
        "import sys; from aifn import hookimpl, tool, FromContext; print('pydantic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_refusal_from_inside_a_tool_is_not_told_as_the_tools_own():
    async def outer(x: int):
        return await aifn.create(lambda: 1, name="inner").invoke({"y": x})

    function = aifn.create(outer)
    for call in (function.invoke({"x": 1}), function.invoke_json('{"x": 1}')):
        with pytest.raises(aifn.ArgumentError) as caught:
            asyncio.run(call)
        assert aifn.text_for_model(caught.value) == "The tool failed."


def test_a_wrapper_previews_by_the_inner_function_unless_it_has_other_parameters():
    def double(number: int) -> int: ...

    class Renamed(aifn.DelegatingAIFunction):
        def __init__(self, inner):
            super().__init__(inner)
            self.json_schema = {"type": "object", "properties": {"n": {}}}

    function = aifn.create(double)
    assert aifn.DelegatingAIFunction(function).preview_arguments({"number": "2"}) == {"number": 2}
    assert Renamed(function).preview_arguments({"n": "2"}) == {"n": "2"}
