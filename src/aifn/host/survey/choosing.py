"""Which of a project's servers, agents and tools to put in its settings."""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path

from aifn.common.wording import join
from aifn.host.frameworks import SPEC, Kind
from aifn.host.importing import base_of
from aifn.host.reading import Block, Definition, Function, Meaning, Reader
from aifn.host.survey.code import Code, Holder, Module
from aifn.host.survey.programs import (
    Findings,
    add_named_script,
    add_node_package,
    by_python,
    command_for,
    has_other_environment,
    project_of,
    scripts_of,
)

_VARIANT = re.compile(r"(?i)read_?only|safe|subset|filtered")
"""In the name of a maker that most likely leaves some of another's tools out."""
_NEVER = re.compile(
    r"\..*|__pycache__|node_modules|site-packages|vendor|third.party|tests?(?:[_-].*)?|.*[_-]tests"
)
_OUTPUT = ("build", "dist", "target")
_ASIDES = re.compile(r"examples?|e2e|fixtures|testing|samples?|demos?|cookbooks?|benchmarks?")
_CHORES = ("docs", "scripts", "evals", "notebooks")
_TEST_FILE = re.compile(r"test_.*|.*_test\.py|conftest\.py")


def survey(root: Path) -> Findings:
    """Find a project's own tools. Its examples and scripts count only if it has no others."""
    files = [*_walk(root, is_aside=False)]
    found = Findings(root)
    for wanted in (False, True):
        chosen = [file for file, is_aside in files if is_aside is wanted]
        _Chooser([f for f in chosen if f.endswith(".py")], found).choose()
        for file in (Path(each) for each in chosen if each.endswith(".json")):
            add_node_package(file, found)
        if not (found.tools or found.servers):
            add_named_script(root, found)
        if found.tools or found.servers:
            break
    return found


def _walk(folder: Path, *, is_aside: bool) -> Iterator[tuple[str, bool]]:
    """Yield each Python file and `package.json`, and whether it is beside the project proper."""
    try:
        entries = {entry.name: entry for entry in os.scandir(folder)}
    except OSError:
        return
    if "pyvenv.cfg" in entries or "conda-meta" in entries:
        return
    is_package = "__init__.py" in entries
    for name, entry in sorted(entries.items()):
        if entry.is_dir(follow_symlinks=False):
            if not (_NEVER.fullmatch(name) or (name in _OUTPUT and not is_package)):
                is_other = bool(_ASIDES.fullmatch(name)) or (name in _CHORES and not is_package)
                yield from _walk(folder / name, is_aside=is_aside or is_other)
        elif name == "package.json" or (name.endswith(".py") and not _TEST_FILE.fullmatch(name)):
            yield entry.path, is_aside


class _Chooser:
    """Chooses the targets that have all of a Python project's tools, each once."""

    def __init__(self, files: list[str], found: Findings) -> None:
        self._root, self._found = found.root, found
        self._code = Code(found.root, files, found.notes)
        self._reader = self._code.reader

    def choose(self) -> None:
        holders = self._code.holders()
        outermost = self._outermost([each for each in holders if self._is_offered(each)])
        servers = [each for each in outermost if each.meaning.kind is Kind.SERVER]
        for server in servers:
            if not self._is_one_of_a_choice(server, servers):
                self._add_server(server)
        self._add_other_programs({project_of(each.module.file, self._root) for each in servers})
        self._add_targets([each for each in outermost if each not in servers], holders)
        self._found.has_frameworks = bool(self._found.tools)
        self._add_marked()

    def _is_offered(self, holder: Holder) -> bool:
        """Tell what a model would be given from an alias, a base or an agent without tools."""
        values = holder.definition.values
        if all(self._is_alias(value, block) for value, block in values):
            return False
        if self._needs(holder) and not self._defines_tools(holder):
            return False  # It most likely converts or filters the tools that it is given.
        if holder.meaning.kind is Kind.SERVER:
            return True
        nodes = [node for node, _ in self._code.nodes_of(holder.definition)]
        if holder.meaning.kind is Kind.AGENT and not self._has_tools(holder.definition):
            return False
        is_abstract = any(getattr(node, "id", "") in ("ABC", "abstractmethod") for node in nodes)
        return not (holder.name.startswith("_") or is_abstract)

    def _is_alias(self, value: ast.AST, block: Block) -> bool:
        if isinstance(value, Function):  # Such as `def get_server(): return mcp`.
            body = block.inner[value]
            returned = [each.value for each in body.nodes if isinstance(each, ast.Return)]
            found = [self._reader.resolve(each, body) for each in returned if each]
            return bool(found) and all(
                isinstance(each, Definition) and each.block.parent is None for each in found
            )
        return isinstance(value, ast.Name) or self._reader.resolve(value, block) is not None

    def _has_tools(self, agent: Definition) -> bool:
        parts = (
            each
            for each in self._code.reach(agent)
            if each == agent or not self._code.is_agent(each)
        )
        for node in (node for each in parts for node, _ in self._code.nodes_of(each)):
            match node:
                case ast.keyword("tools" | "toolsets", value) if ast.unparse(value) != "[]":
                    return True
                case ast.Call(ast.Name(f) | ast.Attribute(_, f), [_, _, *_]) if f.endswith("agent"):
                    return True
                case ast.Call(ast.Name(name), [ast.List([_, *_]), *_]) if name.endswith("Agent"):
                    return True
                case ast.Attribute(_, "tool" | "tool_plain" | "ToolNode") | ast.Name("ToolNode"):
                    return True
        return bool(self._code.changes_to(agent))

    def _defines_tools(self, maker: Holder) -> bool:
        """Say whether a maker is a class, or has code in its reach that a model would call."""
        if any(isinstance(value, ast.ClassDef) for value, _ in maker.definition.values):
            return True
        return bool(self._code.tools_in(maker)) or maker.meaning.kind is Kind.SERVER

    def _needs(self, holder: Holder) -> list[str]:
        """List the parameters of a maker that have no default."""
        return _required(holder.definition, self._reader) if holder.meaning.is_maker else []

    def _outermost(self, holders: list[Holder]) -> list[Holder]:
        """Leave out each that is a part of another, or has only tools that another has too."""
        reach = {each: self._code.reach(each.definition) for each in holders}
        tools = {each: self._code.tools_in(each) for each in holders}

        def covers(outer: Holder, inner: Holder) -> bool:
            if inner.definition in reach[outer]:
                return _can_hold(outer, inner)
            is_group = outer.meaning.kind > Kind.TOOL and inner.meaning.kind < Kind.SERVER
            return is_group and bool(tools[inner]) and tools[inner] <= tools[outer]

        def rank(holder: Holder) -> tuple[int, ...]:
            kind = holder.meaning.kind
            flaws = bool(self._needs(holder)) + bool(_VARIANT.search(holder.name))
            return len(tools[holder]), kind, -flaws * (kind < Kind.SERVER), len(reach[holder])

        kept: list[Holder] = []
        for holder in sorted(holders, key=rank, reverse=True):
            if not any(covers(other, holder) for other in kept):
                kept.append(holder)
        return [each for each in holders if each in kept]

    def _target(self, module: Module, name: str = "") -> str:
        """Write a target, as a module if the project's root can import that, and else as a file."""
        parts = module.name.split(".")
        path = module.file.parent if module.file.stem == "__init__" else module.file.with_suffix("")
        places = (self._root.joinpath("src", *parts), self._root.joinpath(*parts))
        is_importable = all(map(str.isidentifier, parts)) and path in places
        head = module.name if is_importable else module.file.relative_to(self._root).as_posix()
        return f"{head}:{name}" if name else head

    def _add_targets(self, chosen: list[Holder], holders: list[Holder]) -> None:
        for module in dict.fromkeys(each.module for each in chosen):
            own = [each for each in chosen if each.module is module]
            if self._stands_for(module, own, holders):
                self._found.tools[self._target(module)] = f"{len(own)} tools"
                continue
            for holder in own:
                self._add_target(module, holder)

    def _stands_for(self, module: Module, own: list[Holder], holders: list[Holder]) -> bool:
        """Say whether a module, as a target, has just these tools, so that new ones count too."""
        imported = {self._reader.imported(each) for each in module.block.imported}
        others = [
            each
            for each in holders
            if each not in own and (each.module is module or each.definition in imported)
        ]
        is_whole = (
            all(each.meaning.is_maker for each in others) and "__all__" not in module.block.names
        )
        return len(own) > 1 and is_whole and {each.meaning for each in own} == {Meaning(Kind.TOOL)}

    def _add_target(self, module: Module, holder: Holder) -> str:
        target, needs = self._target(module, holder.name), self._needs(holder)
        self._found.tools[target] = _described(holder)
        if needs:
            self._found.notes.append(
                f"{target} needs {join(needs, 'and')}: set a value under `bind`, or an object "
                f'under `provide`, as in provide = {{{needs[0]} = "MODULE:ATTR"}}'
            )
        return target

    def _add_marked(self) -> None:
        for module in self._code.modules.values():
            marks = (
                self._reader.resolve(getattr(mark, "func", mark), block)
                for block in module.block.inwards()
                for node in block.inner
                for mark in getattr(node, "decorator_list", ())
            )
            if "aifn.tool" in marks:
                self._found.tools[self._target(module)] = "marked with @aifn.tool"
            elif SPEC in module.block.names and _has_spec_function(module.block):
                self._found.tools[self._target(module)] = f"a tool with a {SPEC}"

    def _add_server(self, server: Holder) -> None:
        """Take a server as an object if importing gives it all its tools, and else as a program."""
        changes = self._code.changes_to(server.definition)
        if server.meaning.is_maker:
            is_changed = [self._code.changes_to(each) for each in self._code.products_of(server)]
            changes = {None} if any(is_changed) else set()
        homes = {each for each in changes if each} | {server.module}
        near = (m for m in (server.module, *self._code.modules.values()) if self._has(m, server))
        whole = next((m for m in near if homes <= self._code.imported_by(m)), None)
        is_class = any(isinstance(v, ast.ClassDef) for v, _ in self._origins(server.definition))
        is_unsure = None in changes or whole is None or is_class or self._needs(server)
        project = project_of(server.module.file, self._root)
        if (is_unsure or has_other_environment(project)) and self._add_program(server.module):
            return
        if whole is None:
            for module in (each for each in self._code.modules.values() if each in changes):
                self._found.tools[self._target(module)] = "tools of an MCP server"
            return
        target = self._add_target(whole, server)
        if None in changes:
            self._found.notes.append(
                f"{target} is changed by a function that importing may not call, so it may lack "
                "tools; if so, run it as a command, with --mcp"
            )

    def _is_one_of_a_choice(self, server: Holder, servers: list[Holder]) -> bool:
        """Add the one script that leads to this server and another, and so chooses between them."""
        project = project_of(server.module.file, self._root)
        scripts = self._scripts_to(server.module, project)
        others = (each.module for each in servers if each.module is not server.module)
        is_shared = len(scripts) == 1 and any(
            self._scripts_to(m, project) == scripts for m in others
        )
        return is_shared and self._add_program(server.module)

    def _origins(self, definition: Definition) -> Iterator[tuple[ast.AST, Block]]:
        """Yield a definition's values, and those of what it calls to get them."""
        for value, block in definition.values:
            yield value, block
            called = self._reader.resolve(getattr(value, "func", value), block)
            yield from called.values if isinstance(called, Definition) else ()

    def _has(self, module: Module, holder: Holder) -> bool:
        return self._reader.resolve(ast.Name(holder.name), module.block) == holder.definition

    def _add_other_programs(self, done: set[Path]) -> None:
        """Add the command of each server that a function makes and runs."""
        for module in [*self._code.modules.values()]:
            project = project_of(module.file, self._root)
            if project in done or not self._code.makes_server(module):
                continue
            if self._scripts_to(module, project) or not scripts_of(project):
                self._add_program(module)

    def _scripts_to(self, home: Module, project: Path) -> dict[str, str]:
        """Give the console scripts that may import a module, the likeliest first."""
        found = []
        for name, entry in scripts_of(project).items():
            start = entry.partition(":")[0].strip()
            block = self._reader.module_named(start)
            module = Module(start, project, block) if block else None
            if module and home in self._code.imported_by(module, at_any_time=True):
                rank = "mcp" not in name, start != home.name, "server" not in name
                found.append((rank, name, entry))
        return {name: entry for _, name, entry in sorted(found)}

    def _add_program(self, home: Module) -> bool:
        """Add the command that starts a module's server, if there is one."""
        project = project_of(home.file, self._root)
        for name, entry in self._scripts_to(home, project).items():
            self._found.add_server(name, command_for(name, entry, project), project)
            return True
        self._code.read_users([(home, "main")])
        for module in (home, *self._code.modules.values()):
            has_guard = any(isinstance(node, ast.If) for node in module.block.inner)
            is_main = has_guard or module.file.stem == "__main__"
            is_own = module.file.is_relative_to(project)
            if is_main and is_own and home in self._code.imported_by(module, at_any_time=True):
                name = module.name.removesuffix(".__main__")
                is_script = base_of(module.file) == module.file.parent
                words = [module.file.relative_to(project).as_posix()] if is_script else ["-m", name]
                self._found.add_server(project.name, by_python(project, words), project)
                return True
        return False


def _can_hold(outer: Holder, inner: Holder) -> bool:
    """A sub-agent's tools are not its parent's, and a tool's class may have another as its base."""
    kinds = outer.meaning.kind, inner.meaning.kind
    if kinds == (Kind.AGENT, Kind.AGENT):
        return inner.meaning.is_maker and not outer.meaning.is_maker
    if kinds == (Kind.TOOL, Kind.TOOL) and outer.meaning.is_maker:
        bodies = (block.inner.get(value) for value, block in inner.definition.values)
        return inner.meaning.is_maker and not any(b and "name" in b.names for b in bodies)
    return kinds != (Kind.TOOL, Kind.TOOL) or inner.meaning.is_maker


def _has_spec_function(block: Block) -> bool:
    texts = (
        n.value for v, _ in block.names[SPEC] for n in ast.walk(v) if isinstance(n, ast.Constant)
    )
    return any(text in block.names for text in texts)


def _described(holder: Holder) -> str:
    what = ("a tool", "a set of tools", "an agent", "an MCP server")[holder.meaning.kind - 1]
    return f"makes {what}" if holder.meaning.is_maker else what


def _required(maker: Definition, reader: Reader) -> list[str]:
    """List the parameters without defaults of a function, or of a class or its nearest base."""
    node, block = maker.values[-1]
    if isinstance(node, Function):
        spec = node.args
        positional = [*spec.posonlyargs, *spec.args]
        unset = positional[: len(positional) - len(spec.defaults)]
        unset += [a for a, d in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if d is None]
        return [each.arg for each in unset if each.arg != "self"]
    if not isinstance(node, ast.ClassDef):
        return []
    body = block.inner[node]
    if body.names.get("__init__"):
        return _required(Definition(body, "__init__"), reader)
    fields = (each for each in node.body if isinstance(each, ast.AnnAssign) and not each.value)
    own = [ast.unparse(each.target) for each in fields]
    bases = (reader.resolve(base, block) for base in node.bases)
    above = (
        _required(b, reader) for b in bases if isinstance(b, Definition) and b != maker and b.values
    )
    inherited = [name for names in above for name in names if not body.names.get(name)]
    return [name for name in (*inherited, *own) if not name.startswith("_")]
