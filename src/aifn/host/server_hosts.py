"""The hosts of a server, whose calls are concurrent and must not share an instance."""

from collections.abc import Callable, Iterator
from functools import partial

from aifn.functions.base import AIFunction
from aifn.host.collecting import Tool
from aifn.host.host import Host
from aifn.host.targets import Found


class ServerHosts:
    """A host, and so a thread, for each module or namespace that the targets are in."""

    def __init__(self, first: Host, new_host: Callable[[], Host]) -> None:
        self.hosts: dict[int, Host] = {}
        self._first = first
        self._new_host = new_host

    def functions(self, targets: list[str]) -> Iterator[tuple[AIFunction, bool]]:
        """Yield each function, and whether the user named it by itself."""
        installed = [f"@{namespace.name}" for namespace in self._first.targets.namespaces()]
        found = [
            *map(self._find, dict.fromkeys(targets or self._first.settings.tools or installed))
        ]
        scope = self._first.own_scope
        scope.check_overrides(scope.build_one(tool) for _, each in found for tool in each.tools)
        named = {_identity(each.tools[0]) for _, each in found if each.is_single}
        tools = {_identity(tool): (host, tool) for host, each in found for tool in each.tools}
        for identity, (host, tool) in tools.items():
            built = host.worker.call(partial(host.own_scope.build_one, tool))
            yield built.unwrap(), identity in named

    def _find(self, target: str) -> tuple[Host, Found]:
        """Import a target on a new thread. Its tools stay with whichever first imported them."""
        host = self._new_host()
        found = host.worker.call(lambda: host.targets.find(target))
        return self.hosts.setdefault(id(found.tools[0].home), host), found


def _identity(tool: Tool) -> object:
    if isinstance(tool.subject, AIFunction):  # Each host makes its own of a remote tool.
        return tool.target
    return tool.name, id(getattr(tool.subject, "__func__", tool.subject))
