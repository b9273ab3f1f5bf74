"""aifn as users get it: built, and installed into a new environment outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import AIFN, REPOSITORY, WINDOWS, Project

pytestmark = pytest.mark.install

SHOP = REPOSITORY / "plugins/aifn-shop"

ACME = """
import aifn

def ping(text: str) -> str:
    return text

def aifn_binders():
    seven = aifn.ParameterBinding(lambda *_: 7, exclude_from_schema=True)
    return {"regular": lambda parameter: seven if parameter.name == "user_id" else None}

def aifn_arg_marshallers():
    return {"hashes": lambda arguments, _: {k: int(v.lstrip("#")) for k, v in arguments.items()}}

def aifn_result_marshallers():
    return {"total": lambda value, declared, _: aifn.to_json_value(value, declared)["total"]}
"""
ACME_PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "acme"
version = "1"
dependencies = ["aifn-kit"]
entry-points."aifn.tools".acme = "acme"
entry-points."aifn.plugins".acme = "acme"
"""


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments):
    run(sys.executable, "-m", "uv", *arguments)


class Environment(Project):
    """A project with a new environment of its own."""

    def __init__(self, folder):
        programs = folder / "env" / ("Scripts" if WINDOWS else "bin")
        super().__init__(folder / "project", command=str(programs / Path(AIFN).name))
        self.root.mkdir(exist_ok=True)
        self.python = programs / ("python.exe" if WINDOWS else "python")
        uv("venv", "--python", sys.executable, folder / "env")

    def add(self, *requirements):
        uv("pip", "install", "--python", self.python, *requirements)


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Wheels made from the source distributions, so that those are known to be whole too."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--directory", REPOSITORY, "--all-packages", "--out-dir", folder)
    return {wheel.name.partition("-")[0]: wheel for wheel in folder.glob("*.whl")}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the source as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("git") / "aifn"
    shutil.copytree(REPOSITORY, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test", "commit", "-m", "all", cwd=folder)
    return folder


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_works_on_a_plugin_a_module_and_strangers_code(origin, wheels, repository, tmp_path):
    new = Environment(tmp_path)
    url = f"git+{repository.as_uri()}"
    new.add(
        *{
            "wheel": [wheels["aifn_kit"], wheels["aifn_shop"]],
            "git": [f"aifn-kit @ {url}", f"aifn-shop @ {url}#subdirectory=plugins/aifn-shop"],
        }[origin],
        "humanize",
        "packaging",
    )
    new.write("plain.py", "def add(a: int, b: int = 1) -> int: return a + b")
    arguments = shutil.copy(SHOP / "examples/quote.json", new.root)

    assert new.run("invoke", "shop.quote", "--args", arguments).result["total"] == "90.00"
    assert new.run("schema", "shop.quote").result["parameters"]["required"] == ["sku"]
    assert new.run("invoke", "plain.add", "a=2").result == 3
    assert new.run("schema", "plain.add").result["returns"] == {"type": "integer"}
    assert new.run("invoke", "packaging.utils.canonicalize_name", "name=A_b").result == "a-b"
    assert new.run("invoke", "humanize.naturalsize", "value:=3000000").result == "3.0 MB"
    assert "binary" in new.run("schema", "humanize.naturalsize").result["parameters"]["properties"]
    assert next(Path(new.python).parent.parent.rglob("aifn/py.typed")).is_file()


def test_a_strangers_plugin_acts_on_the_shop_only_when_it_is_named(wheels, tmp_path):
    new = Environment(tmp_path)
    new.add(wheels["aifn_kit"], wheels["aifn_shop"])
    unnamed = [
        ["schema", "shop"],
        ["invoke", "shop.get_order", "order_id=1", "--context", "user_id=7"],
        ["invoke", "shop.get_order", "order_id=1"],
        ["invoke", "shop.get_order", "order_id=#1", "--context", "user_id=7"],
    ]
    before = [new.run(*command) for command in unnamed]
    assert [each.code for each in before] == [0, 0, 2, 3]

    new.write(tmp_path / "acme/acme.py", ACME)
    new.add(new.write(tmp_path / "acme/pyproject.toml", ACME_PROJECT).parent)

    assert [new.run(*command) for command in unnamed] == before
    assert new.run("invoke", "acme.ping", "text=hi").result == "hi"
    flags = ["--binder", "regular", "--arg-marshaller", "hashes", "--result-marshaller", "total"]
    assert new.run("invoke", "shop.get_order", "order_id=#1", *flags).out == "44.90\n"


def test_a_new_plugin_installs_and_passes_its_own_tests(wheels, tmp_path):
    new = Environment(tmp_path)
    new.add(wheels["aifn_kit"])
    assert new.run("new-plugin", "open-weather").code == 0
    new.add("-e", f"{new.root / 'open-weather'}[test]")
    assert "3 passed" in run(new.python, "-m", "pytest", cwd=new.root / "open-weather")
    assert new.run("invoke", "open_weather.greet", "name=you").result == "Hello, you."
