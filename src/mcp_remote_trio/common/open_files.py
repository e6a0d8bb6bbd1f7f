"""Who keeps a spool or an upload open. Files are closed by their owners, not by the garbage collector.

A message that holds part of a file comes with an `OpenFiles`, which its request closes when it
ends. Whatever needs the file for longer, such as the queue for stdout, holds it in its own.
"""

import abc
from typing import Self


class SharedFile(abc.ABC):
    """It closes when its last holder lets go."""

    holders = 0

    @abc.abstractmethod
    def close(self) -> None: ...


class OpenFiles:
    __slots__ = ("__weakref__", "held", "is_closed")

    def __init__(self) -> None:
        self.is_closed = False
        self.held: list[SharedFile] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def hold(self, *files: SharedFile) -> Self:
        """Once closed, it holds nothing more."""
        for file in files:
            if not self.is_closed and file not in self.held:
                file.holders += 1
                self.held.append(file)
        return self

    def share(self, other: "OpenFiles") -> Self:
        """Hold all that the other holds now."""
        return self.hold(*other.held)

    def close(self) -> None:
        self.is_closed = True
        while self.held:
            file = self.held.pop()
            file.holders -= 1
            if not file.holders:
                file.close()


# For a message of the bridge's own. A large reply to one is read into memory.
NO_OWNER = OpenFiles()
NO_OWNER.close()
