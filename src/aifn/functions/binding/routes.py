"""What FastAPI's applications say about a function: what must run first, and what is overridden.

A function does not know its routes, so the routers are looked for among the program's objects.
FastAPI is never imported here: a program that has not imported it has no routes.
"""

import gc
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from aifn.common.errors import BindingError
from aifn.functions.signature.reading import peel


class Route(NamedTuple):
    """One way in which a request can reach a function."""

    dependencies: list[Any]
    """Those of the application, the routers and the route, in the order in which they run."""
    app: Any
    """`None` for a router that is included in none."""
    mounted_in: tuple[Any, ...]


class Routing:
    """The routes of all the routers that exist, by the function that each leads to."""

    def __init__(self) -> None:
        self._classes = [*_with_subclasses(sys.modules["fastapi.routing"].APIRouter)]
        self._routers = _instances(self._classes)
        if len(self._apps()) > 1:  # One may be garbage, with the overrides of an earlier test.
            self._routers = []
            gc.collect()
            self._routers = _instances(self._classes)
        self.apps = self._apps()
        self._routes: dict[int, list[Route]] = defaultdict(list)
        for router in self._routers:
            self._add(router.routes, router.dependency_overrides_provider, ())
        self._stamp = self._changes()

    @property
    def is_current(self) -> bool:
        """Whether no router or route has been added since."""
        return self._stamp == self._changes()

    def routes_to(self, definition: object) -> list[Route]:
        """List a function's routes, the one with most dependencies first."""
        routes = self._routes.get(id(definition), [])
        served = [route for route in routes if route.app or route.mounted_in]
        return sorted(served or routes, key=lambda route: -len(route.dependencies))

    def _changes(self) -> list[int]:
        # Each instance refers to its class, so this notices a new router without another search.
        return [*map(sys.getrefcount, self._classes), *(len(r.routes) for r in self._routers)]

    def _apps(self) -> list[Any]:
        providers = (router.dependency_overrides_provider for router in self._routers)
        return [*{id(app): app for app in providers if app is not None}.values()]

    def _add(self, routes: list[Any], app: Any, mounted_in: tuple[Any, ...]) -> None:
        # Older FastAPI copies an included router's routes, and so has nothing to unfold.
        unfold = getattr(sys.modules["fastapi.routing"], "iter_route_contexts", iter)
        for route in unfold(routes):
            if hasattr(route, "dependant") and route.endpoint is not None:
                own = getattr(route, "dependency_overrides_provider", app)
                found = Route(route.dependencies, own, mounted_in)
                self._routes[id(peel(route.endpoint).definition)].append(found)
            elif mounted := getattr(route, "routes", None):
                self._add(mounted, None, (app, *mounted_in) if app else mounted_in)


class _Search:
    """Keeps the last search, which takes too long to repeat for each tool or call."""

    def __init__(self) -> None:
        self._last: Routing | None = None
        self._lock = threading.RLock()

    def __call__(self) -> Routing | None:
        if not hasattr(sys.modules.get("fastapi"), "FastAPI"):
            return None
        with self._lock:
            if self._last is None or not self._last.is_current:
                self._last = None  # Or it would keep the applications that are gone.
                self._last = Routing()
            return self._last


_routing = _Search()


def routes_to(definition: object) -> list[Route]:
    """List the routes that lead to a function now."""
    routing = _routing()
    return routing.routes_to(definition) if routing else []


def override_of(dependency: Callable[..., Any], definition: object) -> Callable[..., Any]:
    """Return what is to be called in a dependency's place, for a call of this function.

    The applications that serve the function decide, and then those in which they are mounted.
    A function that none serves could be meant for any.
    """
    if (routing := _routing()) is None:
        return dependency
    routes = routing.routes_to(definition)
    serving = [route.app for route in routes if route.app]
    mounting = [app for route in routes for app in route.mounted_in]
    for apps in (serving, mounting) if serving or mounting else (routing.apps,):
        tables = (app.dependency_overrides for app in apps)
        fakes: list[Callable[..., Any]] = [t[dependency] for t in tables if dependency in t]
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


def _with_subclasses(cls: Any) -> Iterator[type]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _with_subclasses(subclass)


def _instances(classes: list[type]) -> list[Any]:
    """Find routers. The collector does not list what `gc.freeze` has set aside, but modules do."""
    found = [*gc.get_referrers(*classes), *_module_level_routers(classes)]
    routers = {id(each): each for each in found if type(each) in classes}
    return [each for each in routers.values() if hasattr(each, "dependency_overrides_provider")]


def _module_level_routers(classes: list[type]) -> Iterator[Any]:
    app_class = sys.modules["fastapi.applications"].FastAPI
    for module in [m for m in [*sys.modules.values()] if issubclass(type(m), ModuleType)]:
        for value in [*object.__getattribute__(module, "__dict__").values()]:
            if issubclass(type(value), app_class):
                yield value.router
            elif issubclass(type(value), classes[0]):
                yield value
