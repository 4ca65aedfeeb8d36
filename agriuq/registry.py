"""The tables of named choices in a config, such as the model families, and the plugins in them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from agriuq.errors import UserError, first_line, suggest

T = TypeVar("T")
ENTRY_POINT_GROUP = "agriuq.plugins"


@dataclass(frozen=True)
class Plugin:
    """A user's own entry in a table, and where its code comes from."""

    kind: str
    name: str
    module: str
    """The module that registered it, which is `__main__` for a script or a notebook."""
    package: str | None = None
    """The installed package whose entry point leads to that module."""
    version: str | None = None

    def __str__(self) -> str:
        source = f"{self.package} {self.version}" if self.package else self.module
        return f"{self.kind} {self.name}, from {source}"


PLUGINS: dict[tuple[str, str], Plugin] = {}
"""What users have registered in this process, by its kind and its name."""


class UnknownNameError(UserError):
    """The error for a name that a table lacks."""

    entry: tuple[str, str] | None = None
    """The kind and the name that were asked for."""


class Registry(Mapping[str, T]):
    """The entries of one kind by name, in the order in which they were registered.

    Args:
        kind: What an entry is called in messages, such as `family`.
        entries: The built-in entries, which are registered like any other.
    """

    def __init__(self, kind: str, entries: Mapping[str, T]) -> None:
        self.kind = kind
        self._entries: dict[str, T] = {}
        for name, entry in entries.items():
            self[name] = entry

    def __setitem__(self, name: str, entry: T) -> None:
        """Register an entry. A name is never taken over, since saved runs rely on its meaning."""
        if name in self:
            raise UserError(f"There is already a {self.kind} {name}. Choose another name.")
        self._entries[name] = entry

    def plug_in(self, name: str, entry: T, module: str) -> Plugin | None:
        """Register the entry of a user's module, and return the plugin that it replaces, if any."""
        earlier = PLUGINS.get((self.kind, name))
        if earlier:
            self._entries.pop(name, None)
        self[name] = entry
        points = (point for point in installed_plugins() if _is_same_package(point.module, module))
        package = next((point.dist for point in points), None)
        source = (package.name, package.version) if package else ()
        PLUGINS[self.kind, name] = Plugin(self.kind, name, module, *source)
        return earlier

    def is_plugin(self, name: str) -> bool:
        """Tell whether the entry of this name is a user's own."""
        return (self.kind, name) in PLUGINS

    def choose(self, name: str, key: str) -> T:
        """Return the entry that the config key or option `key` names, or raise `UserError`."""
        if name not in self:
            error = UnknownNameError(
                f"{key}: there is no {self.kind} {name}. {suggest(name, self)}"
            )
            error.entry = self.kind, name
            raise error
        return self[name]

    def __getitem__(self, name: str) -> T:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def installed_plugins() -> list[EntryPoint]:
    """Return the entry points of the group `agriuq.plugins`, without importing them."""
    return sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.value)


def load_plugins() -> list[str]:
    """Import each installed plugin, call it if it is a function, and return what went wrong."""
    problems = []
    for point in installed_plugins():
        try:
            loaded = point.load()
            if callable(loaded):
                loaded()
        except (Exception, SystemExit) as error:
            package = point.dist.name if point.dist else point.name
            problems.append(
                f"The plugin {point.value} could not be loaded ({type(error).__name__}: "
                f"{first_line(error)}). Mend it, or remove it with: pip uninstall {package}"
            )
    return problems


def _is_same_package(module: str, other: str) -> bool:
    return module.partition(".")[0] == other.partition(".")[0]
