"""The tables of named choices in a config, such as the model families and the label formats."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from agriuq.errors import UserError, suggest

T = TypeVar("T")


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

    def choose(self, name: str, key: str) -> T:
        """Return the entry that the config key or option `key` names, or raise `UserError`."""
        if name not in self:
            raise UserError(f"{key}: there is no {self.kind} {name}. {suggest(name, self)}")
        return self[name]

    def __getitem__(self, name: str) -> T:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
