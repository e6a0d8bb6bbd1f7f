"""The one sign-in that every refused request in this process waits for.

The sign-in outlives the requests that wait for it, and only a request from the client may cause a tab to open.
"""

import logging
import math
from collections.abc import Awaitable, Callable

import trio

from ...common.shared_work import SharedWork
from ...common.tasks import Supervisor
from ...errors import BridgeError, KeychainPending, SignInRequired, TabLeftOpen
from ...settings import Settings
from ..tokens.authorizer import Authorizer
from ..tokens.records import Invitation
from .attempts import Attempts
from .person import Person, SubmitPaste

log = logging.getLogger(__name__)

# For this long after a denial or a timeout, requests get the same error, so that they do not each open a tab.
QUIET_SECONDS = 30
# If a tab has brought no result for this long, it may never have opened, or may have been closed.
TAB_SECONDS = 15


class _WatchedPerson:
    """Wraps a `Person` and remembers the link that they were given, so that the model can be told the link too."""

    def __init__(self, person: Person) -> None:
        self.has_browser = person.has_browser
        self.is_at_terminal = person.is_at_terminal
        self.invitation: Invitation | None = None
        self.invited_at = -math.inf
        self.was_invited = trio.Event()
        self._person = person

    def invite(self, invitation: Invitation) -> None:
        self.invitation = invitation
        self.invited_at = trio.current_time()
        self.was_invited.set()
        self.was_invited = trio.Event()
        self._person.invite(invitation)

    async def take_pastes(self, submit: SubmitPaste) -> None:
        await self._person.take_pastes(submit)


class SharedSignIn:
    """Runs at most one sign-in at a time, and lets any number of requests wait for it."""

    def __init__(self, authorizer: Authorizer, settings: Settings, supervisor: Supervisor, person: Person) -> None:
        # Each observer is called after every sign-in, with True if the sign-in succeeded.
        self.observers: list[Callable[[bool], Awaitable[None]]] = []
        self._authorizer = authorizer
        self._settings = settings
        self._supervisor = supervisor
        self.person = _WatchedPerson(person)
        self._last_failure: BridgeError | None = None
        self._quiet_until = -math.inf
        # The error of the last request that joined the sign-in in progress.
        self._latest_need: SignInRequired | None = None
        # A person may take longer than any client waits. ARCADE_LOGIN_TIMEOUT_SECONDS is the deadline.
        self._work = SharedWork(supervisor, self._sign_in, name="Signing in", seconds=math.inf, outlives_waiters=True)

    async def finish(self, need: SignInRequired) -> None:
        """Start a sign-in or join the one in progress, and wait for it. Raise if it fails, or one just has."""
        if self._last_failure is not None and trio.current_time() < self._quiet_until:
            raise self._last_failure.with_outcome(need.outcome)
        self._latest_need = need
        await self._work.run(need)

    async def unseen_invitation(self) -> Invitation:
        """Wait for a sign-in link that the person may not have seen, and return it.

        Without a browser, that is as soon as there is a link. With one, it is `TAB_SECONDS` after the tab was opened.
        """
        person = self.person
        while True:
            if person.invitation is None:
                await person.was_invited.wait()
            if person.has_browser:
                await trio.sleep_until(person.invited_at + TAB_SECONDS)
            if person.invitation is not None:
                return person.invitation

    async def take_over_if_left_open(self) -> None:
        """At startup, listen for the redirect from a tab that another process has just opened, if there is one.

        The person may approve before our client has sent any request, and the redirect must find a listener.
        """
        authorizer = self._authorizer
        if await Attempts(authorizer.store.folder, authorizer.account).just_begun(self._settings.login_command):
            grant = await authorizer.grant()
            await self._work.run(TabLeftOpen(grant.tokens.access_token if grant else None))

    @property
    def notice(self) -> str:
        """The text that tells the model what the person still has to do."""
        if self._authorizer.store.is_using_keychain and self.person.invitation is None:
            return f"{KeychainPending()} Tell the user so."
        if self.person.invitation is None:
            step = f"run `{self._settings.login_command}`"
        else:
            step = f"open {self.person.invitation}"
        return (
            f"The user is not signed in to {self._settings.gateway} yet. Ask them to {step} and approve. "
            "If this server's tools do not appear afterwards, they may need to reconnect it."
        )

    async def _sign_in(self, need: SignInRequired) -> None:
        """Run the shared sign-in, or wait for the keychain's prompt, and then notify the observers."""
        has_succeeded = False
        try:
            if isinstance(need, KeychainPending):
                log.warning("%s", need)
                await self._authorizer.wait_for_keychain()
            else:
                await self._involve_person(need)
                log.info("Signed in to %s.", self._settings.gateway)
            has_succeeded = True
        except TabLeftOpen:
            pass  # No request was waiting, so there is nobody to tell.
        except BridgeError as error:
            raise self._remember_failure(error, need) from error
        finally:
            self._latest_need = None
            self.person.invitation = None
            for observer in self.observers:
                self._supervisor.start_soon(observer, has_succeeded)

    async def _involve_person(self, need: SignInRequired) -> None:
        """Sign in. If a tab that was left open leads nowhere and a request has joined meanwhile, open a new tab."""
        try:
            await self._authorizer.sign_in(need, self.person)
        except TabLeftOpen:
            # Only a client's own request may open a tab.
            if self._latest_need is None:
                raise
            await self._authorizer.sign_in(self._latest_need, self.person)

    def _remember_failure(self, error: BridgeError, need: SignInRequired) -> BridgeError:
        """Log the failure and return the error to raise.

        Also start the quiet period, unless the failure is transient and came before the person was shown a link.
        """
        was_invited = self.person.invitation is not None
        if not was_invited:  # The gateway may have said what it wants in place of OAuth.
            error = error.with_note(need.gateway_said)
        if not self.person.is_at_terminal:  # At a terminal, the command prints the error itself.
            log.warning("%s", error)
        if was_invited or not error.is_transient:
            self._last_failure = error.without_traceback()
            self._quiet_until = trio.current_time() + QUIET_SECONDS
        return error
