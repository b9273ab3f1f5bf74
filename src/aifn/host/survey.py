"""Finding a project's tools for `aifn init`, by reading its files and running none of them."""

import ast
import functools
import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from aifn.common.errors import ArgumentError
from aifn.common.user_code import read
from aifn.common.wording import join
from aifn.host.frameworks import PACKAGES, SPEC, Kind
from aifn.host.importing import is_source_root
from aifn.host.reading import Block, Definition, Function, Meaning, Reader, base_of, is_on_topic
from aifn.host.settings import PYPROJECT, read_toml
from aifn.schema import text as json_text

_NEVER = re.compile(
    r"\..*|__pycache__|node_modules|site-packages|vendor|third.party|tests?(?:[_-].*)?|.*[_-]tests"
)
_OUTPUT = ("build", "dist", "target")
_ASIDES = re.compile(r"examples?|e2e|fixtures|testing|samples?|demos?|cookbooks?|benchmarks?")
_CHORES = ("docs", "scripts", "evals", "notebooks")
_TEST_FILE = re.compile(r"test_.*|.*_test\.py|conftest\.py")
_SIGNS = {name.rpartition(".")[2].encode() for name in (*PACKAGES, "aifn")}
_ANY_IMPORT = re.compile(rb"\n[ \t]*(?:from [\w. ]+)?import +(?:\([^)]*|.*)")
_CHANGES = re.compile(
    r"tool|(?:add|remove|register)_\w*(?:tool|provider|transform|middleware|handler)\w*"
    r"|mount|import_server|enable|disable|list_tools|call_tool|_tool_manager|local_provider"
)
_MARKS = ("tool", "tool_plain")
_VARIANT = re.compile(r"(?i)read_?only|safe|subset|filtered")
"""In the name of a maker that most likely leaves some of another's tools out."""
_REFERENCES = (ast.Name, ast.Attribute)
_PYTHONS = ("bin/python", "Scripts/python.exe")
_NODE_SDKS = re.compile(r"@modelcontextprotocol/(?:sdk|server)|fastmcp|mcp-framework")


@dataclass
class Findings:
    """What a project has, in the form of its settings."""

    tools: dict[str, str] = field(default_factory=dict)
    """A few words on each target."""
    servers: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The table of each MCP server that is run as a command."""
    notes: list[str] = field(default_factory=list)
    """What the user has yet to do or to decide."""
    has_frameworks: bool = False


def survey(root: Path) -> Findings:
    """Find a project's own tools. Its examples and scripts count only if it has no others."""
    files = [*_walk(root, is_aside=False)]
    found = Findings()
    for wanted in (False, True):
        chosen = [file for file, is_aside in files if is_aside is wanted]
        _PythonProject(root, [f for f in chosen if f.endswith(".py")], found).survey()
        for file in (Path(each) for each in chosen if each.endswith(".json")):
            _survey_node_package(file, root, found)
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


def _survey_node_package(file: Path, root: Path, found: Findings) -> None:
    data = read(str(file)) or b""
    if not _NODE_SDKS.search(data.replace(b"\0", b"").decode("latin-1")):
        return
    try:
        package = dict(json.loads(json_text.decode(data)))
    except (ArgumentError, TypeError, ValueError) as error:
        found.notes.append(f"cannot read {file.relative_to(root)}: {error}")
        return
    needs = [*package.get("dependencies", ()), *package.get("devDependencies", ())]
    programs = package.get("bin") or {}
    programs = programs if isinstance(programs, dict) else {"": programs}
    named_first = sorted(programs, key=lambda name: "mcp" not in name)
    start = re.fullmatch(r"node +(\S+)", package.get("scripts", {}).get("start", ""))
    choices = [*map(programs.get, named_first), start and start[1], package.get("main")]
    program = next(filter(None, choices), None)
    if not any(map(_NODE_SDKS.fullmatch, needs)) or (program is None and package.get("workspaces")):
        return
    where = file.parent.relative_to(root).as_posix()
    table: dict[str, Any] = {"command": "npm", "args": ["start", "--silent"]}
    if program and not program.endswith(".ts"):
        table = {"command": "node", "args": [program, *_subcommand(file.parent, [*programs])]}
    elif "start" not in package.get("scripts", {}):
        found.notes.append(f"{file.relative_to(root)} uses MCP, but has no program to start")
        return
    _add_server(found, package.get("name") or file.parent.name, table, file.parent, root)
    is_installed = any((each / "node_modules").is_dir() for each in (file.parent, root))
    steps = [] if is_installed else ["npm install"]
    steps += ["npm run build"] if program and not (file.parent / program).exists() else []
    if steps:
        found.notes.append(f"first run `{' && '.join(steps)}` in {where}".removesuffix(" in ."))


def _add_server(
    found: Findings, package: str, table: dict[str, Any], folder: Path, root: Path
) -> None:
    """Name a server briefly, since that name starts the target of each of its tools."""
    words = re.findall(r"[a-z0-9]+", package.rpartition("/")[2].lower())
    name = "_".join(word for word in words if word not in ("mcp", "server")) or "server"
    places = ("{}/*.py", "{}.py", "src/{}/*.py", "src/{}.py")  # It would hide a module of its name.
    while name in found.servers or any(any(root.glob(each.format(name))) for each in places):
        name += "_mcp"
    where = {} if folder == root else {"cwd": folder.relative_to(root).as_posix()}
    found.servers[name] = table | where


def _subcommand(folder: Path, programs: list[str]) -> list[str]:
    """Give the words that start the server, if a README's example for clients has any."""
    text = (read(str(folder / "README.md")) or b"").decode("utf-8", "replace")
    words = r'"(?:serve|stdio|mcp|start|--stdio|--transport[ =]stdio)"|"--transport",\s*"stdio"'
    before = rf'"(?:[^"]*[/=])?(?:{"|".join(map(re.escape, programs))})(?:@\w+)?",\s*'
    example = re.search(rf'{before}(?:"args":\s*\[\s*)?((?:(?:{words})[,\s]*)+)', text)
    return re.findall(r"[\w=-]+", example[1]) if programs and example else []


class _Module(NamedTuple):
    name: str
    file: Path
    block: Block


class _Holder(NamedTuple):
    """A name in a module that has tools, or makes them."""

    module: _Module
    name: str
    meaning: Meaning

    @property
    def definition(self) -> Definition:
        return Definition(self.module.block, self.name)


class _PythonProject:
    """Chooses the targets that have all of a project's tools, each once."""

    def __init__(self, root: Path, files: list[str], found: Findings) -> None:
        self._root, self._found = root, found
        sources = ((file, read(file) or b"") for file in files)
        self._unread = {file: source for file, source in sources if is_on_topic(source)}
        self._reader = Reader([root / "src", root])
        self._modules: dict[Path, _Module] = {}
        self._import_words = functools.cache(self._words_in_imports)
        self._changes_in = functools.cache(self._read_changes)
        self._own_tools = functools.cache(self._read_tools)
        self._uses = functools.cache(self._direct_uses)

    def survey(self) -> None:
        holders = self._holders()
        outermost = self._outermost([each for each in holders if self._is_offered(each)])
        servers = [each for each in outermost if each.meaning.kind is Kind.SERVER]
        for server in servers:
            if not self._is_one_of_a_choice(server, servers):
                self._add_server(server)
        if not servers:
            self._add_programs()
        self._add_targets([each for each in outermost if each not in servers], holders)
        self._found.has_frameworks = bool(self._found.tools)
        self._add_marked()

    def _holders(self) -> list[_Holder]:
        """Read the files that import a framework, and then those that import what they define."""
        holders: list[_Holder] = []
        modules = self._read(
            [
                file
                for file, source in self._unread.items()
                if _SIGNS & self._import_words(file) or SPEC.encode() in source
            ]
        )
        while modules:
            new = [holder for module in modules for holder in self._holders_in(module)]
            holders += new
            modules = self._read_users([(each.module, each.name) for each in new])
        return holders

    def _read_users(self, names: list[tuple[_Module, str]]) -> list[_Module]:
        """Read the files that may import one of these names, or from a module that passes it on."""
        wanted = defaultdict(set)
        for module, name in names:
            wanted[module.name.rpartition(".")[2].encode()].add(name.encode())
            if module.file.stem == "__init__":  # As in `from . import name`.
                wanted[name.encode()].add(name.encode())
        modules = self._read(
            [
                file
                for file, source in self._unread.items()
                for words in [wanted.keys() & self._import_words(file)]
                if any(name in source for word in words for name in wanted[word])
            ]
        )
        passed = {name for _, name in names}
        relays = [(each, name) for each in modules for name in passed & each.block.imports.keys()]
        return modules + (self._read_users(relays) if relays else [])

    def _words_in_imports(self, file: str) -> set[bytes]:
        return {*re.findall(rb"\w+", b" ".join(_ANY_IMPORT.findall(b"\n" + self._unread[file])))}

    def _read(self, files: list[str]) -> list[_Module]:
        modules = []
        for file in map(Path, files):
            del self._unread[str(file)]
            name = self._name_of(file)
            block = self._reader.module(file, name)
            if block is None:
                shown = file.relative_to(self._root).as_posix()
                self._found.notes.append(f"left out {shown}, which this Python cannot parse")
            else:
                modules.append(self._modules.setdefault(file, _Module(name, file, block)))
        return modules

    def _name_of(self, file: Path) -> str:
        """Give a module's name, and let the reader find others as that module would."""
        base = base_of(file)
        roots = (
            each for each in (base, *base.parents) if is_source_root(each) or each == self._root
        )
        top = base if base == file.parent else next(roots, base)
        for folder in (top, base):
            self._reader.add_folder(folder)
        parts = file.relative_to(top).with_suffix("").parts
        return ".".join(parts[:-1] if file.stem == "__init__" else parts)

    def _holders_in(self, module: _Module) -> Iterator[_Holder]:
        for name in [*module.block.names]:
            meaning = self._reader.meaning_of(Definition(module.block, name))
            if meaning:
                yield _Holder(module, name, meaning)

    def _is_offered(self, holder: _Holder) -> bool:
        """Tell what a model would be given from an alias, a base or an agent without tools."""
        values = holder.definition.values
        if all(self._is_alias(value, block) for value, block in values):
            return False
        if self._needs(holder) and not self._defines_tools(holder):
            return False  # It most likely converts or filters the tools that it is given.
        if holder.meaning.kind is Kind.SERVER:
            return True
        nodes = [node for node, _ in self._nodes_of(holder.definition)]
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
        parts = (each for each in self._reach(agent) if each == agent or not self._is_agent(each))
        for node in (node for each in parts for node, _ in self._nodes_of(each)):
            match node:
                case ast.keyword("tools" | "toolsets", value) if ast.unparse(value) != "[]":
                    return True
                case ast.Call(ast.Name(name) | ast.Attribute(_, name), [_, _, *_]) if name.endswith(
                    "agent"
                ):
                    return True
                case ast.Call(ast.Name(name), [ast.List([_, *_]), *_]) if name.endswith("Agent"):
                    return True
                case ast.Attribute(_, "tool" | "tool_plain" | "ToolNode") | ast.Name("ToolNode"):
                    return True
        return bool(self._changes_to(agent))

    def _defines_tools(self, maker: _Holder) -> bool:
        """Say whether a maker is a class, or has code in its reach that a model would call."""
        if any(isinstance(value, ast.ClassDef) for value, _ in maker.definition.values):
            return True
        return bool(self._tools_in(maker)) or maker.meaning.kind is Kind.SERVER

    def _tools_in(self, holder: _Holder) -> set[ast.AST]:
        """Give the code of each tool that something is made of."""
        return {each for part in self._reach(holder.definition) for each in self._own_tools(part)}

    def _read_tools(self, definition: Definition) -> list[ast.AST]:
        nodes = (*definition.values, *self._nodes_of(definition))
        return [node for node, block in nodes if self._is_tool(node, block)]

    def _is_tool(self, node: ast.AST, block: Block) -> bool:
        match node:
            case ast.ClassDef():
                return self._reader.meaning(node, block) == Meaning(Kind.TOOL, is_maker=True)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                marks = (getattr(each, "func", each) for each in node.decorator_list)
                is_added = any(getattr(each, "attr", "") in _MARKS for each in marks)
                return is_added or self._reader.meaning(node, block) == Meaning(Kind.TOOL)
            case ast.Call(_, arguments, keywords):  # Such as `Tool(name="find", func=find)`.
                given = (*arguments, *(each.value for each in keywords))
                is_specific = any(self._is_specific(each, block) for each in given)
                return is_specific and self._reader.meaning(node, block) == Meaning(Kind.TOOL)
        return False

    def _is_specific(self, argument: ast.expr, block: Block) -> bool:
        """Tell a tool's own name or function from one that a converter has been given."""
        found = self._reader.resolve(argument, block)
        if isinstance(found, Definition) and found.block.parent is None:
            return any(isinstance(value, Function) for value, _ in found.values)
        return isinstance(argument, ast.Constant) and isinstance(argument.value, str)

    def _is_agent(self, definition: Definition) -> bool:
        return self._reader.meaning_of(definition) == Meaning(Kind.AGENT)

    def _needs(self, holder: _Holder) -> list[str]:
        """List the parameters of a maker that have no default."""
        return _required(holder.definition, self._reader) if holder.meaning.is_maker else []

    def _nodes_of(self, definition: Definition) -> Iterator[tuple[ast.AST, Block]]:
        """Yield all the code of a definition, with the statements that call its methods."""
        calls = [
            (node, definition.block)
            for node in definition.block.nodes
            if isinstance(node, ast.Expr) and _is_method_call(node.value, definition.name)
        ]
        for value, block in (*definition.values, *calls):
            if value in block.inner:
                heads = [*getattr(value, "decorator_list", ()), *getattr(value, "bases", ())]
                yield from ((node, block) for head in heads for node in ast.walk(head))
                yield from ((n, each) for each in block.inner[value].inwards() for n in each.nodes)
            else:
                yield from ((node, block) for node in ast.walk(value))

    def _direct_uses(self, definition: Definition) -> set[Definition]:
        names = (each for each in self._nodes_of(definition) if type(each[0]) in _REFERENCES)
        found = (self._reader.resolve(node, block) for node, block in names)
        return {each for each in found if isinstance(each, Definition) and not each.block.parent}

    def _reach(self, definition: Definition) -> set[Definition]:
        """Give all that a definition is made of. Another agent keeps its parts to itself."""
        reached, pending = {definition}, [definition]
        while pending:
            new = self._uses(pending.pop()) - reached
            reached |= new
            pending += (each for each in new if not self._is_agent(each))
        return reached

    def _outermost(self, holders: list[_Holder]) -> list[_Holder]:
        """Leave out each that is a part of another, or has only tools that another has too."""
        reach = {each: self._reach(each.definition) for each in holders}
        tools = {each: self._tools_in(each) for each in holders}

        def covers(outer: _Holder, inner: _Holder) -> bool:
            if inner.definition in reach[outer]:
                return _can_hold(outer, inner)
            is_group = outer.meaning.kind > Kind.TOOL and inner.meaning.kind < Kind.SERVER
            return is_group and bool(tools[inner]) and tools[inner] <= tools[outer]

        def rank(holder: _Holder) -> tuple[int, ...]:
            kind = holder.meaning.kind
            flaws = bool(self._needs(holder)) + bool(_VARIANT.search(holder.name))
            return len(tools[holder]), kind, -flaws * (kind < Kind.SERVER), len(reach[holder])

        kept: list[_Holder] = []
        for holder in sorted(holders, key=rank, reverse=True):
            if not any(covers(other, holder) for other in kept):
                kept.append(holder)
        return [each for each in holders if each in kept]

    def _target(self, module: _Module, name: str = "") -> str:
        """Write a target, as a module if the project's root can import that, and else as a file."""
        parts = module.name.split(".")
        path = module.file.parent if module.file.stem == "__init__" else module.file.with_suffix("")
        places = (self._root.joinpath("src", *parts), self._root.joinpath(*parts))
        is_importable = all(map(str.isidentifier, parts)) and path in places
        head = module.name if is_importable else module.file.relative_to(self._root).as_posix()
        return f"{head}:{name}" if name else head

    def _add_targets(self, chosen: list[_Holder], holders: list[_Holder]) -> None:
        for module in dict.fromkeys(each.module for each in chosen):
            own = [each for each in chosen if each.module is module]
            if self._stands_for(module, own, holders):
                self._found.tools[self._target(module)] = f"{len(own)} tools"
                continue
            for holder in own:
                self._add_target(module, holder)

    def _stands_for(self, module: _Module, own: list[_Holder], holders: list[_Holder]) -> bool:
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

    def _add_target(self, module: _Module, holder: _Holder) -> str:
        target, needs = self._target(module, holder.name), self._needs(holder)
        self._found.tools[target] = _described(holder)
        if needs:
            self._found.notes.append(
                f"{target} needs {join(needs, 'and')}: set a value under `bind`, or an object "
                f'under `provide`, as in provide = {{{needs[0]} = "MODULE:ATTR"}}'
            )
        return target

    def _add_marked(self) -> None:
        for module in self._modules.values():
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

    def _add_server(self, server: _Holder) -> None:
        """Take a server as an object if importing gives it all its tools, and else as a program."""
        changes = self._changes_to(server.definition)
        if server.meaning.is_maker:
            changes = {None for each in self._products_of(server) if self._changes_to(each)}
        homes = {each for each in changes if each} | {server.module}
        near = (m for m in (server.module, *self._modules.values()) if self._has(m, server))
        whole = next((m for m in near if homes <= self._imported_by(m)), None)
        is_class = any(isinstance(v, ast.ClassDef) for v, _ in self._origins(server.definition))
        is_unsure = None in changes or whole is None or is_class or self._needs(server)
        if is_unsure and self._add_programs(server.module):
            return
        if whole is None:
            for module in (each for each in self._modules.values() if each in changes):
                self._found.tools[self._target(module)] = "tools of an MCP server"
            return
        target = self._add_target(whole, server)
        if None in changes:
            self._found.notes.append(
                f"{target} is changed by a function that importing may not call, so it may lack "
                "tools; if so, run it as a command, with --mcp"
            )

    def _is_one_of_a_choice(self, server: _Holder, servers: list[_Holder]) -> bool:
        """Add the one script that leads to this server and another, and so chooses between them."""
        project = _project_of(server.module.file, self._root)
        scripts = self._scripts_to([server.module], project)
        others = ([each.module] for each in servers if each.module is not server.module)
        is_shared = len(scripts) == 1 and any(
            self._scripts_to(m, project) == scripts for m in others
        )
        return is_shared and self._add_program(project, [server.module])

    def _origins(self, definition: Definition) -> Iterator[tuple[ast.AST, Block]]:
        """Yield a definition's values, and those of what it calls to get them."""
        for value, block in definition.values:
            yield value, block
            called = self._reader.resolve(getattr(value, "func", value), block)
            yield from called.values if isinstance(called, Definition) else ()

    def _has(self, module: _Module, holder: _Holder) -> bool:
        return self._reader.resolve(ast.Name(holder.name), module.block) == holder.definition

    def _products_of(self, maker: _Holder) -> Iterator[Definition]:
        for block in (b for module in self._modules.values() for b in module.block.inwards()):
            for name, values in [*block.names.items()]:
                called = (
                    self._reader.resolve(v.func, b) for v, b in values if isinstance(v, ast.Call)
                )
                if maker.definition in called:
                    yield Definition(block, name)

    def _changes_to(self, definition: Definition) -> set[_Module | None]:
        """Give the modules whose import adds tools to something, and `None` if a later call may."""
        places: set[_Module | None] = set()
        for module in [*self._modules.values()]:
            for block in self._changes_in(module).get(definition, ()):
                places |= self._run_by(block, module, ())
        return places

    def _read_changes(self, module: _Module) -> dict[object, set[Block]]:
        changes: dict[object, set[Block]] = defaultdict(set)
        for block in module.block.inwards():
            for subject in (each for node in block.nodes for each in self._changed_by(node, block)):
                changes[self._reader.resolve(subject, block)].add(block)
        return changes

    def _changed_by(self, node: ast.AST, block: Block) -> Iterator[ast.AST]:
        match node:
            case ast.Attribute(subject, name) if _CHANGES.fullmatch(name) or name in _MARKS:
                yield subject
            case ast.Call(function, arguments, keywords):
                called = self._reader.resolve(function, block)
                if not isinstance(called, str):  # A library's function, such as `uvicorn.run`.
                    yield from (*arguments, *(each.value for each in keywords))

    def _run_by(self, block: Block, module: _Module, way: tuple[Block, ...]) -> set[_Module | None]:
        """Give the modules whose import runs a block, and `None` if something else does."""
        top = next((b for b in block.outwards() if b.parent is module.block), None)
        if top is None or (top is block and isinstance(top.node, ast.ClassDef)):
            return {module}
        if top in way:
            return set()
        name = getattr(top.node, "name", None)
        if name is None or isinstance(top.node, ast.ClassDef):
            return {None}
        self._read_users([(module, name)])
        callers = [
            (other, each)
            for each in [*self._modules.values()]
            for other in each.block.inwards()
            for node in other.nodes
            if getattr(node, "id", getattr(node, "attr", None)) == name
            and self._reader.resolve(node, other) == Definition(module.block, name)
        ]
        found = [self._run_by(other, each, (*way, top)) for other, each in callers]
        return set().union(*found) if found else {None}

    def _imported_by(self, module: _Module, *, at_any_time: bool = False) -> set[_Module]:
        """Give the modules that importing one brings in, or else that its functions may too."""
        blocks, pending = {module.block}, [(module.block, module.name)]
        while pending:
            block, own_name = pending.pop()
            parts = block.inwards() if at_any_time else [block]
            for dotted in [own_name, *(each for part in parts for each in part.imported)]:
                names = dotted.split(".")
                for name in (".".join(names[: end + 1]) for end in range(len(names))):
                    other = self._reader.module_named(name)
                    if other and other not in blocks:
                        blocks.add(other)
                        pending.append((other, name))
        return {each for each in self._modules.values() if each.block in blocks}

    def _add_programs(self, home: _Module | None = None) -> bool:
        """Add the command that starts a module's server, or each server that a function makes."""
        homes = [home] if home else [m for m in self._modules.values() if self._makes_server(m)]
        projects = {_project_of(each.file, self._root) for each in homes}
        added = [self._add_program(each, homes) for each in sorted(projects)]
        return any(added)

    def _makes_server(self, module: _Module) -> bool:
        calls = ((n, b) for b in module.block.inwards() for n in b.nodes if isinstance(n, ast.Call))
        return any(self._reader.meaning(*each) == Meaning(Kind.SERVER) for each in calls)

    def _scripts_to(self, homes: list[_Module], project: Path) -> dict[str, str]:
        """Give the console scripts that may import one of these modules, the likeliest first."""
        scripts, found = _scripts_of(project), {}
        for name in sorted(scripts, key=lambda name: ("mcp" not in name, "server" not in name)):
            entry = scripts[name].partition(":")[0].strip()
            block = self._reader.module_named(entry)
            start = block and _Module(entry, project, block)
            if start and {*homes} & self._imported_by(start, at_any_time=True):
                found[name] = scripts[name]
        return found

    def _add_program(self, project: Path, homes: list[_Module]) -> bool:
        for name, entry in self._scripts_to(homes, project).items():
            table = _command_for(name, entry, project)
            table["args"] = [*table.get("args", ()), *_subcommand(project, [name])]
            self._add_command(name, table, project)
            return True
        return self._add_main_module(project, homes)

    def _add_main_module(self, project: Path, homes: list[_Module]) -> bool:
        self._read_users([(home, "main") for home in homes])
        for module in (*homes, *self._modules.values()):
            has_guard = any(isinstance(node, ast.If) for node in module.block.inner)
            is_main = has_guard or module.file.stem == "__main__"
            is_own = module.file.is_relative_to(project)
            if is_main and is_own and {*homes} & self._imported_by(module, at_any_time=True):
                name = module.name.removesuffix(".__main__")
                is_script = base_of(module.file) == module.file.parent
                words = [module.file.relative_to(project).as_posix()] if is_script else ["-m", name]
                self._add_command(project.name, _by_python(project, words), project)
                return True
        return False

    def _add_command(self, name: str, table: dict[str, Any], project: Path) -> None:
        table = {key: value for key, value in table.items() if value}
        if not any(table.items() <= each.items() for each in self._found.servers.values()):
            _add_server(self._found, name, table, project, self._root)


def _is_method_call(node: ast.AST, name: str) -> bool:
    match node:
        case ast.Call(ast.Attribute(ast.Name(subject))):
            return subject == name
    return False


def _can_hold(outer: _Holder, inner: _Holder) -> bool:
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


def _described(holder: _Holder) -> str:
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


def _project_of(file: Path, root: Path) -> Path:
    folders = (each for each in file.parents if each.is_relative_to(root))
    return next((f for f in folders if is_source_root(f) and f.name != "src"), root)


def _scripts_of(project: Path) -> dict[str, str]:
    """Give a package's console scripts, each with its `module:function`."""
    document = read_toml(project / PYPROJECT) if (project / PYPROJECT).is_file() else {}
    poetry = document.get("tool", {}).get("poetry", {})
    scripts = poetry.get("scripts", {}) | document.get("project", {}).get("scripts", {})
    for name in ("setup.py", "setup.cfg"):
        text = (read(str(project / name)) or b"").decode("utf-8", "replace")
        entries = text.partition("console_scripts")[2]
        scripts |= dict(re.findall(r"([\w.-]+) *= *([\w.]+:[\w.]+)", entries))
    return {name: entry for name, entry in scripts.items() if isinstance(entry, str)}


def _command_for(script: str, entry: str, project: Path) -> dict[str, Any]:
    """Run a console script, in the project's own environment if it has one."""
    for folder in (".venv/bin", ".venv/Scripts", "venv/bin", "venv/Scripts"):
        is_active = shutil.which(script) == shutil.which(script, path=project / folder)
        if shutil.which(script, path=project / folder):
            return {"command": script if is_active else f"{folder}/{script}"}
    if shutil.which(script):
        return {"command": script}
    module, _, function = entry.partition("[")[0].replace(" ", "").partition(":")
    return _by_python(project, ["-c", f"import {module}; {module}.{function}()"])


def _by_python(project: Path, words: list[str]) -> dict[str, Any]:
    own = (f"{venv}/{program}" for venv in (".venv", "venv") for program in _PYTHONS)
    python = next((each for each in own if (project / each).exists()), None)
    python = python or ("python" if shutil.which("python") else "python3")
    env = {"PYTHONPATH": "src"} if (project / "src").is_dir() else {}
    return {"command": python, "args": words, "env": env}
