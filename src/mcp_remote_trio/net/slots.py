"""The limit on connections to one host, which all downloads share."""

import weakref

import trio

# As many as a browser opens.
MAX_CONNECTIONS = 6


class HostSlots:
    def __init__(self) -> None:
        self._by_host: weakref.WeakValueDictionary[str, trio.Semaphore] = weakref.WeakValueDictionary()

    def of(self, host: str) -> trio.Semaphore:
        return self._by_host.setdefault(host, trio.Semaphore(MAX_CONNECTIONS))


class Slot:
    """The right to one connection. It moves from host to host with a link's redirects."""

    def __init__(self, slots: HostSlots) -> None:
        self._slots = slots
        self._held: trio.Semaphore | None = None

    async def take(self, host: str) -> None:
        wanted = self._slots.of(host)
        if wanted is not self._held:
            self.close()
            await wanted.acquire()
            self._held = wanted

    def another_if_free(self) -> "Slot | None":
        """For the same host."""
        if self._held is None or not self._held.value:
            return None
        self._held.acquire_nowait()
        other = Slot(self._slots)
        other._held = self._held
        return other

    @property
    def is_wanted(self) -> bool:
        """Whether another download cannot even begin."""
        return self._held is not None and self._held.statistics().tasks_waiting > 0

    def close(self) -> None:
        if self._held is not None:
            self._held.release()
            self._held = None
