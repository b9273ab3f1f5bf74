"""Telling from source code, without running it, what a name holds and what a call would return.

It follows assignments, imports and `return` statements as far as a name in `frameworks.py`.
Whatever it cannot follow is of no kind.
"""

import ast
import contextlib
import functools
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from aifn.common.user_code import is_the_users, read
from aifn.host.frameworks import Kind, kind_of_name, package_of

Function = ast.FunctionDef | ast.AsyncFunctionDef
_DEFINITIONS = {ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef}
_LEAVES = {ast.Constant, ast.Load, ast.Store, str, int, bool, type(None)}
"""What a node's fields may hold that says nothing of names."""
_COLLECTIONS = ("list", "tuple", "set", "sequence", "iterable", "collection")
_GIVES_TOOLS = ("get_tools", "to_tool_list", "tools")


class Meaning(NamedTuple):
    """What an expression stands for."""

    kind: Kind
    is_maker: bool = False
    """It is a class or a function that makes one, and not the thing itself."""


class Definition(NamedTuple):
    """A name in the block that binds it."""

    block: "Block"
    name: str

    @property
    def values(self) -> list[tuple[ast.AST, "Block"]]:
        """All that the name is bound to, each with the block in which that is written."""
        return self.block.names.get(self.name, [])


class Block:
    """The body of a module, class or function, and the names that it binds."""

    def __init__(self, node: ast.AST, package: str, parent: "Block | None" = None) -> None:
        self.node, self.package, self.parent = node, package, parent
        self.names: dict[str, list[tuple[ast.AST, Block]]] = defaultdict(list)
        self.imports: dict[str, str] = {}
        self.imported: list[str] = []
        """The dotted name of all that it imports."""
        self.starred: list[str] = []
        """Each module that it imports `*` from, with a dot at the end."""
        self.inner: dict[ast.AST, Block] = {}
        self.owner: Block | None = parent.owner if parent else None
        """The class that this is, or is in."""
        if isinstance(node, ast.ClassDef):
            self.owner = self
        self.nodes, heads = _own_nodes(node)
        for each in self.nodes:
            self._note(each)
        for each in heads:
            self.inner[each] = Block(each, package, self)

    def _note(self, node: ast.AST) -> None:
        match node:  # The commonest come first.
            case ast.Name():
                if isinstance(node.ctx, ast.Store):
                    self.names.setdefault(node.id, [])
            case ast.Attribute():
                pass
            case ast.Call(func=ast.Attribute(target, "append" | "extend"), args=[value]):
                if isinstance(target, ast.Name) and target.id not in self.names:
                    return  # It is an outer block's list.
                self._bind(target, ast.List([value]))
            case ast.arg(name):
                self.names.setdefault(name, [])
            case ast.stmt():
                self._note_statement(node)

    def _note_statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Import() | ast.ImportFrom():
                self._note_import(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self.names[node.name].append((node, self))
            case ast.Assign(targets, value):
                for target in targets:
                    self._bind(target, value)
            case ast.AnnAssign(target, annotation, value) if value:
                self._bind(target, ast.AnnAssign(target, annotation, value, 1))
            case ast.AugAssign(target, _, value):
                self._bind(target, value)

    def _bind(self, target: ast.expr, value: ast.AST) -> None:
        match target:
            case ast.Name(name):
                self.names[name].append((value, self))
            case ast.Attribute(ast.Name("self"), name) if self.owner:
                self.owner.names[name].append((value, self))

    def _note_import(self, node: ast.Import | ast.ImportFrom) -> None:
        source: list[str] = []
        if isinstance(node, ast.ImportFrom):
            packages = self.package.split(".")
            source = packages[: len(packages) + 1 - node.level] if node.level else []
            source = [*filter(None, [*source, node.module])]
        for alias in node.names:
            dotted, top = ".".join([*source, alias.name]), alias.name.partition(".")[0]
            self.imported.append(dotted)
            if alias.name == "*":
                self.starred.append(dotted.removesuffix("*"))
            self.imports[alias.asname or top] = dotted if source or alias.asname else top

    def outwards(self) -> Iterator["Block"]:
        """Yield this block, and those around it."""
        yield self
        yield from self.parent.outwards() if self.parent else ()

    def inwards(self) -> Iterator["Block"]:
        """Yield this block, and all those in it."""
        yield self
        for block in self.inner.values():
            yield from block.inwards()


def _own_nodes(block: ast.AST) -> tuple[list[ast.AST], list[ast.AST]]:
    """List a block's nodes in the order of its text, and those of them that begin inner blocks.

    Of an inner block, only the head is its own. This runs for each node of a project, and
    `ast.iter_child_nodes` would take twice as long.
    """
    nodes, heads = [], []
    pending: list[Any] = [*reversed(getattr(block, "body", []))]
    pending += [block.args] if isinstance(block, Function) else []
    while pending:
        node = pending.pop()
        kind = type(node)
        if kind in _LEAVES:
            continue
        if kind is list:
            pending += reversed(node)
            continue
        nodes.append(node)
        if kind in _DEFINITIONS:
            heads.append(node)
            pending += [*node.decorator_list, *getattr(node, "bases", ())]
        elif kind is ast.If and _is_main_guard(node):
            heads.append(node)
        elif kind is not ast.Name:
            for field in reversed(node._fields):
                pending.append(getattr(node, field))
    return nodes, heads


def _is_main_guard(node: ast.AST) -> bool:
    match node:
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
            return True
    return False


@functools.lru_cache(maxsize=64)  # Each test has a host of its own, and they read the same files.
def _parsed(file: Path, source: bytes, package: str) -> Block | None:
    with warnings.catch_warnings(), contextlib.suppress(SyntaxError, ValueError, RecursionError):
        warnings.simplefilter("ignore")
        return Block(ast.parse(source), package)
    return None


class Reader:
    """Reads the modules in some folders, each when it is first needed."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._folders = [*dict.fromkeys(folders)]
        self._modules: dict[Path, Block | None] = {}
        self._files: dict[str, Path | None] = {}
        self._meanings: dict[ast.AST, Meaning | None] = {}

    def add_folder(self, folder: Path) -> None:
        """Look for modules in one more folder."""
        if folder not in self._folders:
            self._folders.append(folder)
            self._files.clear()

    def module(self, file: Path, name: str) -> Block | None:
        """Parse a module. Give `None` if it is not valid Python."""
        if file not in self._modules:
            package = name if file.stem == "__init__" else name.rpartition(".")[0]
            self._modules[file] = _parsed(file, read(str(file)) or b"", package)
        return self._modules[file]

    def module_named(self, name: str) -> Block | None:
        """Parse a module that is in one of the folders, and is no framework's."""
        if name not in self._files:
            places = (folder.joinpath(*name.split(".")) for folder in self._folders)
            files = (f for p in places for f in (p / "__init__.py", Path(f"{p}.py")))
            file = next(filter(Path.is_file, files), None)
            is_frameworks = package_of(name) and not is_the_users(str(file))
            self._files[name] = None if is_frameworks else file
        file = self._files[name]
        return self.module(file, name) if file else None

    def resolve(self, node: ast.AST, block: Block) -> Definition | str | None:
        """Find where a name or an attribute is defined. Text is a module, or is in no folder."""
        match node:
            case ast.Attribute(ast.Name("self" | "cls"), name) if block.owner:
                return Definition(block.owner, name)
            case ast.Attribute(value, name):
                base = self.resolve(value, block)
                return self.imported(f"{base}.{name}") if isinstance(base, str) else None
            case ast.Name("cls") if block.owner and block.owner.parent:
                return Definition(block.owner.parent, getattr(block.owner.node, "name", ""))
            case ast.Name(name):
                return self._visible_from(block, name)
        return None

    def _visible_from(self, block: Block, name: str) -> Definition | str | None:
        """Look a name up as Python does, where a method does not see its class's names."""
        found, outer = self._in_block(block, name, ()), block.parent
        while outer and not found:
            found = None if outer is outer.owner else self._in_block(outer, name, ())
            outer = outer.parent
        return found

    def imported(self, dotted: str, way: tuple[str, ...] = ()) -> Definition | str:
        """Follow a dotted name through the modules that only pass it on."""
        module, _, name = dotted.rpartition(".")
        block = self.module_named(module) if module and dotted not in way else None
        return (block and self._in_block(block, name, (*way, dotted))) or dotted

    def _in_block(self, block: Block, name: str, way: tuple[str, ...]) -> Definition | str | None:
        if name in block.imports:
            return self.imported(block.imports[name], way)
        if name in block.names:
            return Definition(block, name)
        for prefix in block.starred:
            found = self.imported(prefix + name, way)
            if isinstance(found, Definition) or kind_of_name(found):
                return found
        return None

    def meaning_of(self, found: Definition | str | None) -> Meaning | None:
        """Say what the result of `resolve` stands for."""
        if isinstance(found, Definition):
            return _greatest(self.meaning(value, block) for value, block in found.values)
        kind = kind_of_name(found or "")
        return Meaning(kind, is_maker=True) if kind else None

    def meaning(self, node: ast.AST, block: Block) -> Meaning | None:
        """Say what an expression or a definition stands for."""
        if node not in self._meanings:
            self._meanings[node] = None  # It may refer to itself.
            with contextlib.suppress(RecursionError):
                self._meanings[node] = self._meaning(node, block)
        return self._meanings[node]

    def _meaning(self, node: ast.AST, block: Block) -> Meaning | None:
        match node:
            case ast.Attribute(builder, "compile") if self._is_graph(builder, block):
                return Meaning(Kind.AGENT, is_maker=True)
            case ast.Name() | ast.Attribute():
                return self._of_reference(node, block)
            case ast.Call(function):
                maker = self.meaning(function, block)
                return Meaning(maker.kind) if maker and maker.is_maker else None
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                return self._of_function(node, block)
            case ast.ClassDef():
                return self._of_class(node, block)
            case ast.AnnAssign(_, annotation, value) if value:
                is_built = isinstance(value, ast.Call)
                declared = self._declared(annotation, block) if is_built else None
                return self.meaning(value, block) or declared
        return self._of_parts(node, block)

    def _of_parts(self, node: ast.AST, block: Block) -> Meaning | None:
        match node:
            case ast.Subscript(generic):  # As in `Agent[Context](...)`.
                maker = self.meaning(generic, block)
                return maker if maker and maker.is_maker else None
            case ast.List(items) | ast.Tuple(items):
                return _listed(_greatest(self.meaning(item, block) for item in items))
            case ast.ListComp(item):
                return _listed(self.meaning(item, block))
            case ast.Await() | ast.Starred() | ast.BinOp() | ast.BoolOp():
                return _greatest(self.meaning(each, block) for each in ast.iter_child_nodes(node))
            case ast.IfExp(_, one, other):
                return _greatest(self.meaning(each, block) for each in (one, other))
        return None

    def _is_graph(self, node: ast.expr, block: Block) -> bool:
        """Recognise LangGraph's builder, also at the end of a chain of its methods."""
        found = self.resolve(node, block)
        values = [each for each, _ in found.values] if isinstance(found, Definition) else [node]
        return any("StateGraph" in ast.unparse(each).partition("(")[0] for each in values)

    def _of_reference(self, node: ast.Name | ast.Attribute, block: Block) -> Meaning | None:
        own = self.meaning_of(self.resolve(node, block))
        base = self.meaning(node.value, block) if isinstance(node, ast.Attribute) else None
        if own or not base or not isinstance(node, ast.Attribute):
            return own
        if base.is_maker:
            return base if node.attr.startswith("from_") else None
        is_kit = base.kind is Kind.TOOLKIT and node.attr in _GIVES_TOOLS
        return Meaning(Kind.TOOLKIT, is_maker=node.attr != "tools") if is_kit else None

    def _of_function(self, node: Function, block: Block) -> Meaning | None:
        marks = (self.meaning(getattr(d, "func", d), block) for d in node.decorator_list)
        if Meaning(Kind.TOOL, is_maker=True) in marks:
            return Meaning(Kind.TOOL)
        body = block.inner[node]
        values = (each.value for each in body.nodes if isinstance(each, ast.Return | ast.Yield))
        returned = _greatest(self.meaning(value, body) for value in values if value)
        made = returned or (self._declared(node.returns, block) if node.returns else None)
        return Meaning(made.kind, is_maker=True) if made and not made.is_maker else None

    def _of_class(self, node: ast.ClassDef, block: Block) -> Meaning | None:
        """Instances hold tools by descent, by a method that is or lists some, or by a server."""
        inherited = _greatest(self._declared(base, block) for base in node.bases)
        if inherited:
            return Meaning(inherited.kind, is_maker=True)
        body = block.inner[node]
        for name in [*body.names]:
            own = self.meaning_of(Definition(body, name))
            if own == Meaning(Kind.SERVER):
                return Meaning(Kind.SERVER, is_maker=True)
            is_method = any(each in body.inner for each, _ in body.names[name])
            is_tool = is_method and own == Meaning(Kind.TOOL)
            if own and (is_tool or own.kind is Kind.TOOLKIT) and not name.startswith("_"):
                return Meaning(Kind.TOOLKIT, is_maker=True)
        return None

    def _declared(self, annotation: ast.expr, block: Block) -> Meaning | None:
        """Say what a value of this type is."""
        match annotation:
            case ast.Constant(str(text)):
                with contextlib.suppress(SyntaxError, ValueError):
                    return self._declared(ast.parse(text, mode="eval").body, block)
            case ast.BinOp(one, _, other):
                return self._declared(one, block) or self._declared(other, block)
            case ast.Subscript(generic, argument):
                name = ast.unparse(generic).rpartition(".")[2].lower()
                if name in _COLLECTIONS:
                    return _listed(self._declared(argument, block))
                return self._declared(argument if name == "optional" else generic, block)
        cls = self.meaning(annotation, block)
        return Meaning(cls.kind) if cls and cls.is_maker else None

    def sets_up_server(self, body: Block) -> bool:
        """Say whether a function makes a server, or puts tools on one that it is given."""
        calls = [node for node in body.nodes if isinstance(node, ast.Call)]
        marks = [mark for node in body.inner for mark in getattr(node, "decorator_list", ())]
        for called in (*marks, *(call.func for call in calls)):
            match called:
                case ast.Attribute(ast.Name(name), "tool" | "add_tool") if name in body.names:
                    return True
        return any(self.meaning(call, body) == Meaning(Kind.SERVER) for call in calls)


def _greatest(meanings: Iterable[Meaning | None]) -> Meaning | None:
    return max(filter(None, meanings), default=None)


def _listed(item: Meaning | None) -> Meaning | None:
    is_tools = item and not item.is_maker and item.kind <= Kind.TOOLKIT
    return Meaning(Kind.TOOLKIT) if is_tools else None
