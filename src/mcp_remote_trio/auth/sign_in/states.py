"""The states of one process's sign-in, and the table of moves between them. No I/O.

Several bridges may need the same sign-in at once. The one that holds the account's lock *leads*: it registers, opens
the one browser tab and listens for the redirect. The others *follow*: they show the leader's link and watch the
store for its tokens. Either may be handed the address that the browser ended on, and then *redeems* the code in it.

    FOLLOWING ───── GOT_LOCK ─────▶ LEADING
       │ ▲                            │ ▲
       ▼ │                            ▼ │        down: ADDRESS_CAME    up: ADDRESS_UNUSABLE
    REDEEMING_AS_FOLLOWER ──────▶ REDEEMING_AS_LEADER
                     │                │
                     ▼                ▼
            SIGNED_IN (TOKENS_SAVED) or FAILED (REFUSED)

A sign-in also ends, in any state, when it times out. While it waits, it also ends when another process finishes it.
"""

import enum


class State(enum.Enum):
    """Whether this process leads or follows, and whether it is redeeming a code or has finished."""

    FOLLOWING = enum.auto()
    LEADING = enum.auto()
    REDEEMING_AS_FOLLOWER = enum.auto()
    REDEEMING_AS_LEADER = enum.auto()
    SIGNED_IN = enum.auto()
    FAILED = enum.auto()

    @property
    def is_following(self) -> bool:
        return self in (State.FOLLOWING, State.REDEEMING_AS_FOLLOWER)

    @property
    def is_waiting(self) -> bool:
        """Whether this process is only waiting, so that any change in the store must be another process's doing."""
        return self in (State.FOLLOWING, State.LEADING)

    def after(self, event: "Event") -> "State":
        """Return the next state. The two final states have no moves, as a tab may be reloaded after the end."""
        return self if self not in _MOVES else _MOVES[self][event]


class Event(enum.Enum):
    """Something that moves a sign-in from one state to the next."""

    # No other process leads, or the leader has ended or died.
    GOT_LOCK = enum.auto()
    # The browser has come back, or the person has pasted its address.
    ADDRESS_CAME = enum.auto()
    # The address belongs to no open attempt, or the server wants another try without offline access.
    ADDRESS_UNUSABLE = enum.auto()
    TOKENS_SAVED = enum.auto()
    REFUSED = enum.auto()


_ENDINGS = {Event.TOKENS_SAVED: State.SIGNED_IN, Event.REFUSED: State.FAILED}
_MOVES = {
    State.FOLLOWING: {Event.GOT_LOCK: State.LEADING, Event.ADDRESS_CAME: State.REDEEMING_AS_FOLLOWER},
    # The device grant has no address: the leader polls until it has tokens.
    State.LEADING: {Event.ADDRESS_CAME: State.REDEEMING_AS_LEADER, **_ENDINGS},
    State.REDEEMING_AS_FOLLOWER: {
        Event.GOT_LOCK: State.REDEEMING_AS_LEADER,
        Event.ADDRESS_UNUSABLE: State.FOLLOWING,
        **_ENDINGS,
    },
    State.REDEEMING_AS_LEADER: {Event.ADDRESS_UNUSABLE: State.LEADING, **_ENDINGS},
}
