"""What FastAPI says about a function: what runs first, what is overridden, and what is shown.

A function does not know its routes, so the routers are looked for among the program's objects.
FastAPI is never imported here: a program that has not imported it has no routes.
"""

import gc
import os
import re
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from aifn.common.errors import BindingError
from aifn.functions.results.result_type import ResponseModel
from aifn.functions.signature.reading import peel

Overrides = Mapping[Callable[..., Any], Callable[..., Any]]
_Refs = tuple[weakref.ref[Any], ...]

_DUMP_DEFAULTS = {
    "include": None,
    "exclude": None,
    "by_alias": True,
    "exclude_unset": False,
    "exclude_defaults": False,
    "exclude_none": False,
}


class Route(NamedTuple):
    """One way in which a request can reach a function."""

    dependencies: list[Any]
    """Those of the application, the routers and the route, in the order in which they run."""
    response: ResponseModel | None
    app: _Refs
    """Its application, unless its router is included in none."""
    mounted_in: _Refs

    @property
    def is_served(self) -> bool:
        """Whether any application leads to it."""
        return bool(self.app or self.mounted_in)


def routes_to(definition: object) -> list[Route]:
    """List the routes that lead to a function now, the one with most dependencies first."""
    index = _search.index()
    return index.routes_to(definition) if index else []


def response_models(definition: object) -> list[ResponseModel]:
    """List the different ways in which a function's routes write its result."""
    models: list[ResponseModel] = []
    for route in routes_to(definition):
        if route.response and route.response not in models:
            models.append(route.response)
    return models


def overrides_for(definition: object) -> list[list[Overrides]]:
    """List the `dependency_overrides` that apply to a function, in groups by precedence."""
    index = _search.index()
    if index is not None and index.may_have_stale_overrides(definition):
        del index  # Its routes could keep an application alive.
        index = _search.index(afresh=True)
        assert index is not None
        index.trust_applications()
    groups = index.apps_for(definition) if index else []
    return [[app.dependency_overrides for app in apps] for apps in groups]


def override_of(
    dependency: Callable[..., Any], overrides: list[list[Overrides]]
) -> Callable[..., Any]:
    """Return what is to be called in a dependency's place."""
    for tables in overrides:
        fakes = [table[dependency] for table in tables if dependency in table]
        if any(fake != fakes[0] for fake in fakes):
            name = getattr(dependency, "__name__", type(dependency).__name__)
            raise BindingError(
                f"several FastAPI applications override {name}, each in its own way; clear the "
                f"dependency_overrides of all but one, or pass --provide {name}=MODULE:ATTR"
            )
        if fakes:
            return fakes[0]
    return dependency


def refuse_unloaded_app(definition: Any) -> None:
    """Fail if a function's router seems to belong to an application that is not imported."""
    module = sys.modules.get(definition.__module__)
    loaded = {getattr(each, "__dict__", {}).get("__file__") for each in [*sys.modules.values()]}
    for file in _files_around(module):
        if str(file) in loaded or re.search(r"^test_|_test$|^conftest$", file.stem):
            continue
        text = file.read_text(errors="replace")
        is_named = re.search(rf"\b{definition.__module__.rpartition('.')[2]}\b", text)
        if is_named and re.search(r"\.(include_router|mount)\(", text):
            raise BindingError(
                f"this route's router is included in {file}, which is not imported, so the "
                "application's dependencies and overrides are not known; import the application "
                "first, for example in conftest.py or by listing its module in `tools`"
            )


def _files_around(module: Any) -> list[Path]:
    """List the source files in a module's top package, and those beside that."""
    if not getattr(module, "__file__", None):
        return []
    file, depth = Path(module.__file__), module.__name__.count(".") + hasattr(module, "__path__")
    folders = file.parents[: depth + 1]
    return sorted([*folders[-1].glob("*.py"), *(folders[-2].rglob("*.py") if depth else ())])


class _Index:
    """The routes of all the routers that exist, by function. It refers to routers weakly."""

    def __init__(self) -> None:
        self._classes = [*_with_subclasses(sys.modules["fastapi.routing"].APIRouter)]
        self._globals: dict[int, tuple[str, str]] = {}
        """The module and the name of each application that is a global variable."""
        routers = self._find_routers()
        providers = (router.dependency_overrides_provider for router in routers)
        self.apps = _refs({id(app): app for app in providers}.values())
        self._routers = _refs(routers)
        self._routes: dict[int, list[Route]] = defaultdict(list)
        for router in routers:
            self._add(router.routes, router.dependency_overrides_provider, ())
        self._stamp = self._changes()
        self._trusted: object = None

    @property
    def is_current(self) -> bool:
        """Whether no router or route has come or gone since."""
        return self._stamp == self._changes()

    def routes_to(self, definition: object) -> list[Route]:
        routes = self._routes.get(id(definition), [])
        served = [route for route in routes if route.is_served]
        return sorted(served or routes, key=lambda route: -len(route.dependencies))

    def apps_for(self, definition: object) -> list[list[Any]]:
        """List the applications that serve a function, and then those in which they are mounted.

        A function that none serves could be meant for any.
        """
        routes = self.routes_to(definition)
        serving = _alive(app for route in routes for app in route.app)
        mounting = _alive(app for route in routes for app in route.mounted_in)
        return [serving, mounting] if serving or mounting else [_alive(self.apps)]

    def may_have_stale_overrides(self, definition: object) -> bool:
        """An application refers to itself, so one that was dropped lasts until a collection."""
        if self._trusted is not None and self._trusted == self._holders():
            return False
        apps = (app for group in self.apps_for(definition) for app in group)
        return any(app.dependency_overrides and not self._is_global(app) for app in apps)

    def trust_applications(self) -> None:
        """After a collection, take them for alive until there is a sign that one was dropped."""
        self._trusted = self._holders()

    def _holders(self) -> object:
        # A fixture can let go of an application through a closure, which no count here shows.
        return os.environ.get("PYTEST_CURRENT_TEST"), [*map(sys.getrefcount, _alive(self.apps))]

    def _is_global(self, app: object) -> bool:
        module, name = self._globals.get(id(app), ("", ""))
        return getattr(sys.modules.get(module), name, None) is app

    def _changes(self) -> list[int]:
        # Each instance refers to its class, so this notices a new router without another search.
        sizes = [len(router.routes) for router in _alive(self._routers)]
        return [*map(sys.getrefcount, self._classes), *sizes]

    def _find_routers(self) -> list[Any]:
        """The collector does not list what `gc.freeze` has set aside, but modules do."""
        app_class = sys.modules["fastapi.applications"].FastAPI
        found = gc.get_referrers(*self._classes)
        for module_name, module in [*sys.modules.items()]:
            if not issubclass(type(module), ModuleType):
                continue
            for name, value in [*object.__getattribute__(module, "__dict__").items()]:
                if issubclass(type(value), app_class):
                    self._globals[id(value)] = module_name, name
                    found.append(value.router)
                elif issubclass(type(value), self._classes[0]):
                    found.append(value)
        routers = {id(each): each for each in found if type(each) in self._classes}
        return [each for each in routers.values() if hasattr(each, "dependency_overrides_provider")]

    def _add(self, routes: list[Any], app: Any, mounted_in: _Refs) -> None:
        # Older FastAPI copies an included router's routes, and so has nothing to unfold.
        unfold = getattr(sys.modules["fastapi.routing"], "iter_route_contexts", iter)
        for route in unfold(routes):
            if hasattr(route, "dependant") and route.endpoint is not None:
                own = _refs([getattr(route, "dependency_overrides_provider", app)])
                found = Route(route.dependencies, _response_model(route), own, mounted_in)
                self._routes[id(peel(route.endpoint).definition)].append(found)
            elif getattr(route, "routes", None):
                self._add(route.routes, None, _refs([app]) + mounted_in)


class _Search:
    """Keeps the last index while it is current, since a search of the heap is slow."""

    def __init__(self) -> None:
        self._last: _Index | None = None
        self._lock = threading.RLock()

    def index(self, *, afresh: bool = False) -> _Index | None:
        if not hasattr(sys.modules.get("fastapi"), "FastAPI"):
            return None
        with self._lock:
            if not afresh and (self._last is None or not self._last.is_current):
                self._last = None  # Its references to the classes would be counted as routers.
                self._last = _Index()
                afresh = len(self._last.apps) > 1  # One may be left over from an earlier test.
            if afresh:
                self._last = None
                gc.collect()
                self._last = _Index()
            return self._last


_search = _Search()


def _response_model(route: Any) -> ResponseModel | None:
    if getattr(route, "response_model", None) is None:  # A WebSocket route has no such attribute.
        return None
    given = {name: getattr(route, f"response_model_{name}") for name in _DUMP_DEFAULTS}
    options = {name: value for name, value in given.items() if value != _DUMP_DEFAULTS[name]}
    return ResponseModel(route.response_model, options)


def _refs(objects: Iterable[Any]) -> _Refs:
    return tuple(weakref.ref(each) for each in objects if each is not None)


def _alive(refs: Iterable[weakref.ref[Any]]) -> list[Any]:
    return [each for each in (ref() for ref in refs) if each is not None]


def _with_subclasses(cls: Any) -> Iterator[type]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _with_subclasses(subclass)
