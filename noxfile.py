"""The checks. `nox` runs `lint` and `tests`; `nox -s tests -- -k NAME` runs some tests."""

from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.sessions = ["lint", "tests"]

PROJECT = nox.project.load_toml("pyproject.toml")
PACKAGES = [".", *(f"./{file.parent}" for file in sorted(Path().glob("plugins/*/pyproject.toml")))]


def install(session: nox.Session, *groups: str) -> None:
    """Install aifn and its plugins from this checkout, with some dependency groups."""
    # Without cached bytecode, each of the many starts of `aifn` would compile its imports anew.
    session.env["PYTHONDONTWRITEBYTECODE"] = ""
    editable = [word for package in PACKAGES for word in ("-e", package)]
    session.install(*editable, *nox.project.dependency_groups(PROJECT, *groups))


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, types and the direction of imports."""
    install(session, "test", "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests of aifn itself."""
    install(session, "test")
    quick = ["-m", "not docs and not install"]
    session.run("pytest", "-q", "-n", "auto", "-o", "testpaths=tests", *quick, *session.posargs)


@nox.session
def plugins(session: nox.Session) -> None:
    """Run the tests of the plugins, and check the shop's cases and contract."""
    install(session, "test")
    session.run("pytest", "-q", "-n", "auto", "plugins", *session.posargs)
    session.run("aifn", "test", "plugins")
    session.run("aifn", "diff", "plugins/aifn-shop/tests/contract.json")


@nox.session
def coverage(session: nox.Session) -> None:
    """Run the tests, and list the lines that they do not reach, in any process."""
    install(session, "test")
    # Not `create_tmp`, which would move the tests' projects into this one, and under its settings.
    session.env["COVERAGE_FILE"] = str(session.cache_dir.resolve() / "coverage" / "data")
    session.run("coverage", "erase")
    tests = ["pytest", "-q", "-n", "auto", "-m", "not install", *session.posargs]
    # A few tests fail where coverage.py cannot write, as in a confined child. `tests` judges them.
    session.run("coverage", "run", "-m", *tests, success_codes=[0, 1])
    session.run("coverage", "combine", "--quiet")
    session.run("coverage", "report")


@nox.session(venv_backend="uv")
def lowest(session: nox.Session) -> None:
    """Run the tests with the lowest version of each dependency that the packages allow."""
    projects = [nox.project.load_toml(f"{each}/pyproject.toml")["project"] for each in PACKAGES]
    groups = [project["dependencies"] for project in projects]
    groups += PROJECT["project"]["optional-dependencies"].values()
    pins = {need.replace(">=", "==") for group in groups for need in group if ">=" in need}
    [openai] = (pin for pin in pins if pin.startswith("openai="))
    # openai-agents and anyio cannot even be imported with the lowest of these two.
    pins = {pin for pin in pins if not pin.startswith(("openai=", "typing-extensions="))}
    # As overrides, since some packages that only the tests use ask for later ones.
    overrides = session.cache_dir / "lowest.txt"
    overrides.write_text("\n".join(sorted(pins)))
    session.env["UV_OVERRIDE"] = str(overrides)
    install(session, "test")
    session.run("pytest", "-q", "-n", "auto", "-m", "not install", *session.posargs)
    session.install(openai)
    session.run("pytest", "-q", "-n", "auto", "plugins/aifn-chat")


@nox.session
def docs(session: nox.Session) -> None:
    """Run the examples in the README and the docs."""
    install(session, "test")
    session.run("pytest", "-q", "-n", "auto", "-m", "docs", *session.posargs)


@nox.session
def pages(session: nox.Session) -> None:
    """Write the manual's generated files: the API reference and the README's picture."""
    install(session, "test")
    session.run("python", "scripts/api_reference.py")
    session.run("python", "scripts/picture.py")


@nox.session
def wheel(session: nox.Session) -> None:
    """Build the wheels, and use them in new environments outside the checkout."""
    install(session, "test")
    session.run("pytest", "-q", "-m", "install", *session.posargs)


@nox.session
def frameworks(session: nox.Session) -> None:
    """Test the adapters whose frameworks are heavy, or need `mcp` 1.x."""
    install(session, "frameworks")
    tests = sorted(Path("plugins/aifn-frameworks/tests").glob("more_*.py"))
    session.run("pytest", "-q", "-n", "auto", *map(str, tests), *session.posargs)


@nox.session(name="local-model")
def local_model(session: nox.Session) -> None:
    """Have a real model call a tool: `-- MODEL.gguf [llama-server's options]`."""
    install(session)
    session.run("python", "plugins/aifn-chat/tests/local_model.py", *session.posargs)


@nox.session
def conformance(session: nox.Session) -> None:
    """Run MCP's official suite against `aifn serve` and the client. It needs Node 24."""
    install(session)
    session.run("python", "plugins/aifn-mcp/tests/conformance/run.py", session.create_tmp())


@nox.session
def bench(session: nox.Session) -> None:
    """Print the figures of docs/performance.md. `-- NAME` runs one benchmark."""
    install(session, "test")
    session.install("mcp-assert", ".")  # Not editable, so that pytest treats it as users' copies.
    for name in session.posargs or sorted(file.stem for file in Path("benchmarks").glob("*.py")):
        session.run("python", f"benchmarks/{name}.py")
