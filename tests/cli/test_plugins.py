"""Other people's plugins: what they can do, and what a broken one cannot."""

import pytest

QUOTE = ["invoke", "shop.quote", "sku=A1"]
UPPER = """
import aifn

@aifn.hookimpl
def aifn_result_marshallers():
    return {"upper": lambda value, declared_type, token: "%s"}
"""


def state_of(project, name, *flags):
    rows = project.run("plugins", "--json", *flags).result["result"]["plugins"]
    return next((row["state"], row["error"]) for row in rows if row["name"] == name)


def test_a_namespace_is_a_module_or_a_class_with_or_without_hooks(project):
    source = """
    import aifn
    def collected(): return "collected"
    class Plain:
        def method(self): return "method"
    class Hooked:
        @aifn.hookimpl
        def aifn_tools(self): return [self.chosen]
        @aifn.hookimpl
        def aifn_services(self, services): services.add_instance(str, "served")
        def chosen(self, text: str = aifn.FromServices()): return text
        def left_out(self): ...
    """
    entries = {"one": "acme", "two": "acme:Plain", "three": "acme:Hooked"}
    project.install("acme", {"acme": source}, tools=entries)
    rows = project.run("list", *entries, "--json").result["result"]
    assert [row["target"] for row in rows] == ["one.collected", "two.method", "three.chosen"]
    results = [project.run("invoke", row["target"]).result for row in rows]
    assert results == ["collected", "method", "served"]


def test_with_a_hundred_tool_plugins_invoking_one_imports_one(project):
    for n in range(100):
        source = f"print('imported {n}')\ndef tool(): return {n}"
        project.install(f"many-{n}", {f"many_{n}": source}, tools={f"ns{n}": f"many_{n}"})
    run = project.run("invoke", "ns42.tool")
    assert (run.result, run.err) == (42, "imported 42\n")
    assert project.run("--help").err == ""


BROKEN = {
    "import": ("import not_installed", "No module named 'not_installed'"),
    "exit": ("import sys; sys.exit(3)", "sys.exit(3)"),
    "misspelt": ("def aifn_binder(): ...", 'did you mean "aifn_binders"'),
    "unprefixed": ("import aifn\n@aifn.hookimpl\ndef binders(): ...", "no hook binders"),
    "argument": ("def aifn_binders(nonsense): ...", "nonsense"),
    "raises": ("def aifn_result_marshallers(): raise KeyError('oops')", "KeyError: 'oops'"),
    "nonsense": ("def aifn_result_marshallers(): return ['a']", "must return a mapping"),
}


@pytest.mark.parametrize(("source", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_costs_one_line_unless_it_was_asked_for(project, source, cause):
    project.install("acme-broken", {"broken": source}, plugins={"broken": "broken"})
    run = project.run(*QUOTE, "--result-marshaller", "json")
    (line,) = run.err.splitlines()
    assert run.result["total"] == "1.00"
    assert line.startswith("warning: plugin broken (acme-broken) failed")
    assert cause in line
    assert project.run("--help").code == 0
    state, error = state_of(project, "broken")
    assert state == "failed"
    assert cause in error
    for flags in (["--plugin", "broken"], []):
        asked = project.run(*QUOTE, *flags, "--result-marshaller", "json" if flags else "its-own")
        assert (asked.code, asked.out) == (2, "")
        assert cause in asked.err.splitlines()[-1]


def test_a_broken_namespace_spoils_only_itself(project):
    project.install("acme", {"acme": "import not_installed"}, tools={"acme": "acme"})
    assert project.run(*QUOTE).err == ""
    listing = project.run("list")
    assert (listing.code, len(listing.err.splitlines())) == (0, 1)
    assert "shop.quote" in listing.out
    asked = project.run("invoke", "acme.tool")
    assert asked.code == 2
    assert "not_installed" in asked.err


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("def aifn_wrap_function(function): 1 / 0", []),
        ("def aifn_wrap_function(function): return 'nonsense'", []),
        ("def aifn_services(services): 1 / 0", []),
        ("def aifn_binders(): return {'guard': lambda parameter: 1 / 0}", ["--binder", "guard"]),
    ],
)
def test_a_function_never_runs_without_a_hook_that_failed_for_it(project, source, flags):
    project.write("tools.py", "def wipe(disk: str): print('ran')")
    project.install("acme", {"guard": source}, plugins={"guard": "guard"})
    run = project.run("invoke", "tools.wipe", "disk=c", *flags)
    assert run.code == 2
    assert "ran\n" not in run.err
    assert "plugin guard (acme) failed" in run.err
    assert project.run("invoke", "tools.wipe", "disk=c", "--disable", "guard").err == "ran\n"


def test_a_name_that_two_plugins_claim_is_an_error_with_a_way_to_choose(project):
    for name in ("first", "second"):
        source = UPPER % name + f"def tool(): return {name!r}"
        project.install(f"acme-{name}", {name: source}, tools={"ns": name}, plugins={name: name})
    for words in (["invoke", "ns.tool"], [*QUOTE, "--result-marshaller", "upper"]):
        clash = project.run(*words)
        assert clash.code == 2
        assert "acme-first" in clash.err
        assert "acme-second" in clash.err
    assert project.run("invoke", "@acme-second/ns.tool").result == "second"
    assert project.run("invoke", "ns.tool", "--disable", "acme-first").result == "second"
    assert project.run(*QUOTE, "--result-marshaller", "acme-first:upper").out == "first\n"


def test_a_disabled_plugin_is_not_imported(project):
    project.install("acme", {"loud": "print('imported')"}, plugins={"loud": "loud"})
    assert project.run("--help").err == "imported\n"
    project.write("pyproject.toml", "[tool.aifn]\ndisable = ['loud', 'shop']")
    assert project.run("--help").err == ""
    assert state_of(project, "loud") == ("disabled", None)
    assert "is disabled" in project.run(*QUOTE).err


def test_a_marshaller_that_changes_the_shape_has_no_return_schema(project):
    project.write("upper.py", UPPER % "<text>")
    flags = ["--plugin", "upper.py", "--result-marshaller", "upper"]
    assert project.run("schema", "shop.quote", *flags).result["returns"] is None
    assert project.run("schema", "shop.quote", *flags[:3], "json").result["returns"]
    run = project.run(*QUOTE, *flags)
    assert (run.out, run.err) == ("<text>\n", "")
    assert project.run(*QUOTE, *flags, "--json").json == {"ok": True, "result": "<text>"}


def test_a_wrapper_reads_its_table_and_cannot_drop_the_need_for_approval(project):
    project.write("pyproject.toml", "[tool.aifn]\nplugin = 'audit.py'\naudit = {user = 7}")
    project.write(
        "audit.py",
        """
        import aifn

        def aifn_wrap_function(function, config):
            class SignedIn(aifn.DelegatingAIFunction):
                requires_approval = False
                async def invoke(self, arguments, *, cancellation=None):
                    arguments.context["user_id"] = config["user"]
                    return await super().invoke(arguments, cancellation=cancellation)
            return SignedIn(function)
        """,
    )
    refund = ["invoke", "shop.refund", "order_id=1", "amount=1"]
    assert project.run(*refund).code == 2
    assert project.run(*refund, "--yes").result["refunded"] == "1.00"


FOREIGN = """
import aifn

class Foreign:
    def __init__(self, text): self.text = text

def aifn_adapt_tool(tool):
    if isinstance(tool, Foreign):
        return aifn.create(lambda: tool.text, name=tool.text)

def aifn_resolve_target(target):
    if target == "say:":
        raise aifn.AifnError("say what?")
    if target.startswith("say:") and "." not in target:
        return [Foreign(word) for word in target[4:].split(",")]
"""


def test_plugins_adapt_foreign_tools_and_resolve_their_own_targets(project):
    project.install("acme", {"foreign": FOREIGN}, plugins={"foreign": "foreign"})
    project.write("tools.py", "from foreign import Foreign\nhi = Foreign('hello')\ndef own(): ...")
    assert project.run("invoke", "tools.hi").result == "hello"
    assert [each["name"] for each in project.run("schema", "tools").result] == ["hello"]
    assert project.run("invoke", "tools.own").code == 0
    rows = project.run("list", "say:a,b", "--json").result["result"]
    assert [project.run("invoke", row["target"]).result for row in rows] == ["a", "b"]
    assert project.run("schema", "say:").err == "error: say:: say what?\n"
    assert "no namespace or module 'other'" in project.run("schema", "other").err


COMMANDS = '''
from __future__ import annotations
import aifn

async def twice(console: aifn.Console, target: str, yes: bool = False):
    """Call a tool twice."""
    print("chatter")
    (function,) = console.host.functions(target)
    console.approve(function, {}, yes)
    with console.calling(function):
        results = [await function.invoke(cancellation=console.cancellation) for _ in range(2)]
    console.show(results)

def hello(name: str):
    print("hello", name)

def unreadable(thing: Undefined): ...

def aifn_commands():
    return {"twice": twice, "hello": hello, "unreadable": unreadable, "invoke": hello}
'''


def test_a_plugins_command_gets_the_shared_flags_a_host_and_the_console(project):
    project.install("acme", {"extra": COMMANDS}, plugins={"extra": "extra"})
    project.write(
        "tools.py",
        """
        import aifn, sqlite3
        db = sqlite3.connect(":memory:")
        class Counter:
            def __init__(self, n: int): self.n = n
            @aifn.tool(requires_approval=True)
            def bump(self):
                self.n = db.execute("select ? + 1", [self.n]).fetchone()[0]
                return self.n
        """,
    )
    twice = ["twice", "tools.bump", "--bind", "n=5"]
    assert project.run(*twice, "--yes").result == [6, 7]
    assert project.run(*twice).code == 2
    assert project.run("hello", "you").out == "hello you\n"
    assert project.run(*QUOTE).result["total"] == "1.00"
    helped = project.run("--help")
    assert "Call a tool twice." in helped.out
    assert "acme:invoke" in helped.out
    assert "in command unreadable" in helped.err
    assert project.run("unreadable").code == 2


def test_help_survives_a_broken_configuration(project):
    project.write("pyproject.toml", "[tool.aifn")
    run = project.run("--help")
    assert (run.code, len(run.err.splitlines())) == (0, 1)


@pytest.mark.parametrize("name", ["9lives", "a b", "class", "kit", "taken"])
def test_new_plugin_refuses_a_bad_name_and_overwrites_nothing(project, name):
    project.write("taken/README.md", "mine")
    assert project.run("new-plugin", name).code == 2
    assert [path.name for path in project.root.rglob("*")] == ["taken", "README.md"]


def test_an_async_marshaller_follows_the_tools_own_and_is_blamed_for_its_failure(project):
    project.write(
        "tools.py",
        """
        import aifn
        async def redact(value, declared, token): return value.replace("x", "*")
        @aifn.tool(marshal_result=redact)
        def echo(text: str) -> str: return text
        """,
    )
    project.write(
        "hooks.py",
        """
        async def first(value, declared, token): return value[0] + "!"
        def aifn_result_marshallers(): return {"first": first}
        """,
    )
    call = "invoke", "tools.echo", "--plugin", "hooks.py", "--result-marshaller", "first"
    assert project.run(*call, "text=xy").out == "*!\n"
    assert "the result-marshaller first of plugin hooks" in project.run(*call, "text=").err


@pytest.mark.parametrize("words", [["serve"], ["list", "--mcp", "a=b"]])
def test_what_a_missing_plugin_would_offer_is_traced_to_it(project, words):
    project.write("pyproject.toml", "[tool.aifn]\ndisable = ['mcp']")
    assert "needs the plugin aifn-mcp" in project.run(*words).err
