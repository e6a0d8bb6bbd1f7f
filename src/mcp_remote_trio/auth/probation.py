"""Stops a gateway that refuses every token from causing a refresh for each request."""

import trio

from ..retries import Backoff


class Probation:
    """A token that we have just obtained is on probation until the gateway accepts it.

    Only a method that was refused before can end it, since a server may let everyone ping.
    It also ends when a method that took the token refuses it: the token was good, and has been revoked.
    """

    def __init__(self) -> None:
        self._token: str | None = None
        self._refused_methods: set[str] = set()
        self._accepted_methods: set[str] = set()
        self._next_renewal: float | None = None
        self._backoff = Backoff(first=10, cap=300)

    def begin(self, token: str | None) -> None:
        self._token = token
        self._accepted_methods.clear()
        self._next_renewal = None

    def covers(self, token: str | None) -> bool:
        return token is not None and token == self._token

    def note_refusal(self, method: str) -> None:
        if method in self._accepted_methods:
            self._end()
        self._refused_methods.add(method)

    def note_acceptance(self, token: str | None, method: str) -> None:
        if not self.covers(token):
            return
        self._accepted_methods.add(method)
        if method in self._refused_methods or not self._refused_methods:
            self._end()

    def _end(self) -> None:
        self.begin(None)
        self._refused_methods.clear()
        self._backoff.reset()

    def allows_another_renewal(self) -> bool:
        """After the token on probation was refused. The first refusal starts the wait."""
        if self._next_renewal is None:
            self._next_renewal = trio.current_time() + self._backoff.next()
        return trio.current_time() >= self._next_renewal
