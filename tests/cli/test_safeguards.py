"""No fake gives way to the real thing, and no secret gets out, by a side door."""

import pytest

MAIL = """
import functools, aifn

class Mailer:
    def send(self): return "real"
class Smtp(Mailer): ...
class Fake:
    def send(self): return "fake"

def plain(mailer: Mailer): return mailer.send()
def subclass(mailer: Smtp = Smtp()): return mailer.send()
def either(mailer: Mailer | int | None = None): return (mailer or Mailer()).send()
def served(mailer: Mailer = aifn.FromServices()): return mailer.send()
fixed = functools.partial(plain, mailer=Mailer())
positional = functools.partial(plain, Mailer())

class Base:
    def __init__(self, mailer: Mailer = Mailer()): self.mailer = mailer
class Derived(Base):
    def __init__(self, **options): super().__init__(**options)
    def send(self): return self.mailer.send()

def aifn_services(services): services.add_instance(Mailer, Mailer())
def no_yield():
    return
    yield
async def two_yields():
    yield Fake()
    yield Fake()
"""
WHO = """
import aifn
def who(user_id: int, note: str = ""): return user_id
def leak(user_id: int): raise ValueError(f"no user {user_id}")
class Wrapper(aifn.DelegatingAIFunction): ...
wrapped = Wrapper(aifn.create(who))
def tenant(name: str = aifn.FromContext("tenant")): return name
"""
ENV = """
[tool.aifn]
binder = ["env"]
strategies.env = {%s = "USER_ID"}
profiles.more.strategies.env = {note = "NOTE"}
"""


@pytest.fixture
def mail(project):
    project.write("mail.py", MAIL)
    settings = 'tools = ["mail.plain"]\nprovide = {Mailer = "mail:Fake"}'
    project.write("pyproject.toml", f"[tool.aifn]\n{settings}")
    return project


@pytest.mark.parametrize("tool", ["subclass", "either"])
def test_a_fake_stands_for_subclasses_and_in_unions(mail, tool):
    assert mail.run("invoke", f"mail.{tool}").result == "fake"


@pytest.mark.parametrize("tool", ["fixed", "positional", "Derived.send"])
def test_a_fake_that_cannot_get_in_is_an_error(mail, tool):
    run = mail.run("invoke", f"mail:{tool}")
    assert (run.code, "cannot be applied" in run.err) == (2, True)


@pytest.mark.parametrize(
    "hook", ["def aifn_services(services): yield", "async def aifn_services(services): ..."]
)
def test_a_hook_that_would_never_run_is_an_error(project, hook):
    project.write("mail.py", MAIL)
    project.write("hooks.py", hook)
    run = project.run("invoke", "mail.served", "--plugin", "hooks.py")
    assert (run.code, "without async or yield" in run.err) == (2, True)


@pytest.mark.parametrize(
    ("factory", "fault"), [("no_yield", "ended before its yield"), ("two_yields", "yields more")]
)
def test_a_factory_that_does_not_yield_once_is_named(mail, factory, fault):
    run = mail.run("invoke", "mail.plain", "--provide", f"mailer=mail:{factory}")
    assert run.err.startswith(f"error: the factory mail:{factory} {fault}")


@pytest.mark.parametrize(
    ("key", "words", "code", "message"),
    [
        ("user_id", ["who.who", "user_id=9", "--profile", "more"], 3, "user_id"),
        ("user_id", ["who.wrapped", "user_id=9"], 2, "binder env cannot be applied"),
        ("userid", ["who.who", "user_id=9"], 2, 'did you mean "user_id"'),
        ("user_id", ["who.leak"], 1, "ValueError: no user **********"),
    ],
)
def test_a_value_from_the_environment_stays_trusted_and_unseen(project, key, words, code, message):
    project.write("who.py", WHO)
    project.write("pyproject.toml", ENV % key)
    run = project.run("invoke", *words, env={"USER_ID": "86420"})
    assert (run.code, message in run.err, "86420" in run.err) == (code, True, False)


def test_a_misspelt_context_key_does_not_leave_the_default_in_force(project):
    project.write("who.py", WHO)
    run = project.run("invoke", "who.tenant", "--context", "tennant=test")
    assert (run.code, 'did you mean "tenant"' in run.err) == (2, True)


def test_a_configured_plugin_that_did_not_load_leaves_no_tool_unguarded(project):
    project.install("guard", {"guard": "def aifn_comands(): ..."}, plugins={"guard": "guard"})
    project.write("pyproject.toml", "[tool.aifn.guard]\non = true")
    assert project.run("invoke", "shop.quote", "sku=A1").code == 2
    assert project.run("plugins").code == 0


@pytest.mark.parametrize(("kind", "code"), [("arg", 2), ("result", 1)])
def test_a_broken_marshaller_is_its_plugins_fault(project, kind, code):
    project.write("odd.py", f"def aifn_{kind}_marshallers(): return {{'bad': lambda: 0}}")
    flags = ["--plugin", "odd.py", f"--{kind}-marshaller", "bad"]
    run = project.run("invoke", "shop.quote", "sku=A1", *flags)
    assert (run.code, run.err.count("\n"), "bad of plugin odd" in run.err) == (code, 1, True)


def test_files_are_where_the_user_is_though_the_tool_moves(project):
    project.write("tools.py", "import os\nos.chdir('sub')\ndef echo(n: int): return n")
    project.write("in.json", '{"n": 1}')
    precious = project.write("sub/out.json", "precious")
    assert project.run("invoke", "tools.echo", "--args", "in.json", "-o", "out.json").code == 0
    assert ((project.root / "out.json").read_text(), precious.read_text()) == ("1\n", "precious")


def test_a_second_file_of_arguments_does_not_silently_replace_the_first(project):
    assert project.run("invoke", "shop.quote", "--args", "a", "--args", "b").code == 2


def test_a_timeout_holds_against_a_thread_that_was_left_running(project):
    source = "def go(): threading.Thread(target=time.sleep, args=[600]).start()"
    project.write("tools.py", f"import threading, time\n{source}")
    assert project.run("invoke", "tools.go", "--timeout", "1").code == 124
