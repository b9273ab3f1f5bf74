"""A project's Python code as a graph: what has tools, what is made of what, and who adds tools."""

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from aifn.common.user_code import read
from aifn.host.frameworks import PACKAGES, SPEC, Kind, is_on_topic
from aifn.host.importing import base_of, is_source_root
from aifn.host.reading import Block, Definition, Function, Meaning, Reader

_SIGNS = {name.rpartition(".")[2].encode() for name in (*PACKAGES, "aifn")}
_ANY_IMPORT = re.compile(rb"\n[ \t]*(?:from [\w. ]+)?import +(?:\([^)]*|.*)")
_CHANGES = re.compile(
    r"tool|(?:add|remove|register)_\w*(?:tool|provider|transform|middleware|handler)\w*"
    r"|mount|import_server|enable|disable|list_tools|call_tool|_tool_manager|local_provider"
)
_MARKS = ("tool", "tool_plain")
_REFERENCES = (ast.Name, ast.Attribute)


class Module(NamedTuple):
    """A parsed file, and the name that imports it."""

    name: str
    file: Path
    block: Block


class Holder(NamedTuple):
    """A name in a module that has tools, or makes them."""

    module: Module
    name: str
    meaning: Meaning

    @property
    def definition(self) -> Definition:
        return Definition(self.module.block, self.name)


class Code:
    """A project's modules, of which only those that have to do with tools are parsed."""

    def __init__(self, root: Path, files: list[str], notes: list[str]) -> None:
        self.reader = Reader([root / "src", root])
        self.modules: dict[Path, Module] = {}
        self._root, self._notes = root, notes
        sources = ((file, read(file) or b"") for file in files)
        self._unread = {file: source for file, source in sources if is_on_topic(source)}
        self._import_words = functools.cache(self._words_in_imports)
        self._changes_in = functools.cache(self._read_changes)
        self._own_tools = functools.cache(self._read_tools)
        self._uses = functools.cache(self._direct_uses)

    def holders(self) -> list[Holder]:
        """Read the files that import a framework, and then those that import what they define."""
        holders: list[Holder] = []
        modules = self._read(lambda words, source: bool(_SIGNS & words) or SPEC.encode() in source)
        while modules:
            new = [holder for module in modules for holder in self._holders_in(module)]
            holders += new
            modules = self.read_users([(each.module, each.name) for each in new])
        return holders

    def read_users(self, names: list[tuple[Module, str]]) -> list[Module]:
        """Read the files that may import one of these names, or from a module that passes it on."""
        wanted = defaultdict(set)
        for module, name in names:
            wanted[module.name.rpartition(".")[2].encode()].add(name.encode())
            if module.file.stem == "__init__":  # As in `from . import name`.
                wanted[name.encode()].add(name.encode())

        def is_user(words: set[bytes], source: bytes) -> bool:
            return any(name in source for word in wanted.keys() & words for name in wanted[word])

        modules = self._read(is_user)
        passed = {name for _, name in names}
        relays = [(each, name) for each in modules for name in passed & each.block.imports.keys()]
        return modules + (self.read_users(relays) if relays else [])

    def _words_in_imports(self, file: str) -> set[bytes]:
        return {*re.findall(rb"\w+", b" ".join(_ANY_IMPORT.findall(b"\n" + self._unread[file])))}

    def _read(self, is_wanted: Callable[[set[bytes], bytes], bool]) -> list[Module]:
        """Parse the unread files that are wanted, to judge by their imports' words and text."""
        unread = self._unread.items()
        files = [file for file, source in unread if is_wanted(self._import_words(file), source)]
        modules = []
        for file in map(Path, files):
            del self._unread[str(file)]
            name = self._name_of(file)
            block = self.reader.module(file, name)
            if block is None:
                shown = file.relative_to(self._root).as_posix()
                self._notes.append(f"left out {shown}, which this Python cannot parse")
            else:
                modules.append(self.modules.setdefault(file, Module(name, file, block)))
        return modules

    def _name_of(self, file: Path) -> str:
        """Give a module's name, and let the reader find others as that module would."""
        base = base_of(file)
        roots = (f for f in (base, *base.parents) if is_source_root(f) or f == self._root)
        top = base if base == file.parent else next(roots, base)
        for folder in (top, base):
            self.reader.add_folder(folder)
        parts = file.relative_to(top).with_suffix("").parts
        return ".".join(parts[:-1] if file.stem == "__init__" else parts)

    def _holders_in(self, module: Module) -> Iterator[Holder]:
        for name in [*module.block.names]:
            meaning = self.reader.meaning_of(Definition(module.block, name))
            if meaning:
                yield Holder(module, name, meaning)

    def is_agent(self, definition: Definition) -> bool:
        """Say whether a name holds a finished agent."""
        return self.reader.meaning_of(definition) == Meaning(Kind.AGENT)

    def tools_in(self, holder: Holder) -> set[ast.AST]:
        """Give the code of each tool that something is made of."""
        return {each for part in self.reach(holder.definition) for each in self._own_tools(part)}

    def _read_tools(self, definition: Definition) -> list[ast.AST]:
        nodes = (*definition.values, *self.nodes_of(definition))
        return [node for node, block in nodes if self._is_tool(node, block)]

    def _is_tool(self, node: ast.AST, block: Block) -> bool:
        match node:
            case ast.ClassDef():
                return self.reader.meaning(node, block) == Meaning(Kind.TOOL, is_maker=True)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                marks = (getattr(each, "func", each) for each in node.decorator_list)
                is_added = any(getattr(each, "attr", "") in _MARKS for each in marks)
                return is_added or self.reader.meaning(node, block) == Meaning(Kind.TOOL)
            case ast.Call(_, arguments, keywords):  # Such as `Tool(name="find", func=find)`.
                given = (*arguments, *(each.value for each in keywords))
                is_specific = any(self._is_specific(each, block) for each in given)
                return is_specific and self.reader.meaning(node, block) == Meaning(Kind.TOOL)
        return False

    def _is_specific(self, argument: ast.expr, block: Block) -> bool:
        """Tell a tool's own name or function from one that a converter has been given."""
        found = self.reader.resolve(argument, block)
        if isinstance(found, Definition) and found.block.parent is None:
            return any(isinstance(value, Function) for value, _ in found.values)
        return isinstance(argument, ast.Constant) and isinstance(argument.value, str)

    def nodes_of(self, definition: Definition) -> Iterator[tuple[ast.AST, Block]]:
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
        names = (each for each in self.nodes_of(definition) if type(each[0]) in _REFERENCES)
        found = (self.reader.resolve(node, block) for node, block in names)
        return {each for each in found if isinstance(each, Definition) and not each.block.parent}

    def reach(self, definition: Definition) -> set[Definition]:
        """Give all that a definition is made of. Another agent keeps its parts to itself."""
        reached, pending = {definition}, [definition]
        while pending:
            new = self._uses(pending.pop()) - reached
            reached |= new
            pending += (each for each in new if not self.is_agent(each))
        return reached

    def products_of(self, maker: Holder) -> Iterator[Definition]:
        """Yield each variable that holds what a maker has made."""
        for block in [b for module in self.modules.values() for b in module.block.inwards()]:
            for name, values in [*block.names.items()]:
                called = (
                    self.reader.resolve(v.func, b) for v, b in values if isinstance(v, ast.Call)
                )
                if maker.definition in called:
                    yield Definition(block, name)

    def changes_to(self, definition: Definition) -> set[Module | None]:
        """Give the modules whose import adds tools to something, and `None` if a later call may."""
        places: set[Module | None] = set()
        for module in [*self.modules.values()]:
            for block in self._changes_in(module).get(definition, ()):
                places |= self._run_by(block, module, ())
        return places

    def _read_changes(self, module: Module) -> dict[object, set[Block]]:
        changes: dict[object, set[Block]] = defaultdict(set)
        for block in module.block.inwards():
            for subject in (each for node in block.nodes for each in self._changed_by(node, block)):
                changes[self.reader.resolve(subject, block)].add(block)
        return changes

    def _changed_by(self, node: ast.AST, block: Block) -> Iterator[ast.AST]:
        match node:
            case ast.Attribute(subject, name) if _CHANGES.fullmatch(name) or name in _MARKS:
                yield subject
            case ast.Call(function, arguments, keywords):
                called = self.reader.resolve(function, block)
                if not isinstance(called, str):  # A library's function, such as `uvicorn.run`.
                    yield from (*arguments, *(each.value for each in keywords))

    def _run_by(self, block: Block, module: Module, way: tuple[Block, ...]) -> set[Module | None]:
        """Give the modules whose import runs a block, and `None` if something else does."""
        top = next((b for b in block.outwards() if b.parent is module.block), None)
        if top is None or (top is block and isinstance(top.node, ast.ClassDef)):
            return {module}
        if top in way:
            return set()
        name = getattr(top.node, "name", None)
        if name is None or isinstance(top.node, ast.ClassDef):
            return {None}
        self.read_users([(module, name)])
        callers = [
            (other, each)
            for each in [*self.modules.values()]
            for other in each.block.inwards()
            for node in other.nodes
            if getattr(node, "id", getattr(node, "attr", None)) == name
            and self.reader.resolve(node, other) == Definition(module.block, name)
        ]
        found = [self._run_by(other, each, (*way, top)) for other, each in callers]
        return set().union(*found) if found else {None}

    def imported_by(self, module: Module, *, at_any_time: bool = False) -> set[Module]:
        """Give the modules that importing one brings in, or else that its functions may too."""
        blocks, pending = {module.block}, [(module.block, module.name)]
        while pending:
            block, own_name = pending.pop()
            parts = block.inwards() if at_any_time else [block]
            for dotted in [own_name, *(each for part in parts for each in part.imported)]:
                names = dotted.split(".")
                for name in (".".join(names[: end + 1]) for end in range(len(names))):
                    other = self.reader.module_named(name)
                    if other and other not in blocks:
                        blocks.add(other)
                        pending.append((other, name))
        return {each for each in self.modules.values() if each.block in blocks}

    def makes_server(self, module: Module) -> bool:
        """Say whether any code in a module makes a server."""
        calls = ((n, b) for b in module.block.inwards() for n in b.nodes if isinstance(n, ast.Call))
        return any(self.reader.meaning(*each) == Meaning(Kind.SERVER) for each in calls)


def _is_method_call(node: ast.AST, name: str) -> bool:
    match node:
        case ast.Call(ast.Attribute(ast.Name(subject))):
            return subject == name
    return False
