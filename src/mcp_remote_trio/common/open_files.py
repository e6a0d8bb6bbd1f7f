"""Reference counts for spools and uploads, so that their owners close them and the garbage collector does not.

A message that refers to part of a file comes with an `OpenFiles`, which the message's request closes when it ends. Code
that needs the file for longer, such as the queue for stdout, holds the file in an `OpenFiles` of its own.
"""

import abc
from typing import Self


class SharedFile(abc.ABC):
    """A file that is closed when the last `OpenFiles` that holds it is closed."""

    holders = 0

    @abc.abstractmethod
    def close(self) -> None: ...


class OpenFiles:
    """The set of files that one owner keeps open. Closing the set releases each of them."""

    __slots__ = ("__weakref__", "held", "is_closed")

    def __init__(self) -> None:
        self.is_closed = False
        self.held: list[SharedFile] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def hold(self, *files: SharedFile) -> Self:
        """Keep the files open until this set is closed. Do nothing if it is closed already."""
        for file in files:
            if not self.is_closed and file not in self.held:
                file.holders += 1
                self.held.append(file)
        return self

    def share(self, other: "OpenFiles") -> Self:
        """Hold every file that `other` holds at this moment."""
        return self.hold(*other.held)

    def close(self) -> None:
        self.is_closed = True
        while self.held:
            file = self.held.pop()
            file.holders -= 1
            if not file.holders:
                file.close()


# A closed set, for messages that the bridge makes itself. It can hold no spool, so a large reply to such a message is
# read into memory.
NO_OWNER = OpenFiles()
NO_OWNER.close()
