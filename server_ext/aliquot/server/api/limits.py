"""How much one caller may ask, so that a loop which has run away leaves room for the others."""

import hashlib
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from aliquot.control.access import Principal
from aliquot.model.config import ApiConfig
from aliquot.model.errors import Forbidden, TooMany

BURST = 20
"""So many seconds' worth can be used at once."""

_ANYONE = b""
_FAILED_LOGINS = "too-many-failed-logins"


class Rate:
    """A token bucket for each key, kept as the time at which it will be full again."""

    def __init__(self, per_second: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_second, self._clock = per_second, clock
        self._full_at: dict[Hashable, float] = {}
        self._swept_at = clock()

    def has_room(self, key: Hashable) -> bool:
        return self._full_at.get(key, 0) + 1 / self.per_second <= self._clock() + BURST

    def take(self, key: Hashable) -> bool:
        """Being refused costs nothing, so there is always room again within a second."""
        if not self.has_room(key):
            return False
        if (now := self._clock()) - self._swept_at > BURST:
            self._full_at = {each: at for each, at in self._full_at.items() if at > now}
            self._swept_at = now
        self._full_at[key] = max(self._full_at.get(key, 0), now) + 1 / self.per_second
        return True


class Limits:
    def __init__(self, config: ApiConfig) -> None:
        self._requests = Rate(config.requests_per_second)
        self._failures = Rate(config.failed_logins_per_second)
        self._most_sockets = config.open_sockets
        self._sockets: dict[str, set[object]] = {}

    @contextmanager
    def logging_in(self, shown: str) -> Iterator[None]:
        """What keeps failing is not even checked. No number of failures keeps a good key out."""
        key = hashlib.sha256(shown.encode()).digest()
        if not self._failures.has_room(key):
            raise TooMany("That key has been refused too often. Log in again.", _FAILED_LOGINS)
        try:
            yield
        except Forbidden as error:
            self._failures.take(key)
            if self._failures.take(_ANYONE):
                raise
            raise TooMany(f"Too many logins have failed. {error.message}", _FAILED_LOGINS) from None

    def count_request(self, principal: Principal) -> None:
        if not self._requests.take(caller := _caller(principal)):
            raise TooMany(
                f"{caller} sends over {self._requests.per_second} requests a second. Slow down, "
                "or have `api.requests_per_second` raised."
            )

    def require_room_for_socket(self, principal: Principal) -> None:
        if len(self._sockets.get(caller := _caller(principal), ())) >= self._most_sockets:
            raise TooMany(
                f"{caller} has {self._most_sockets} event streams, tunnels and other WebSockets "
                "open. Close some, or have `api.open_sockets` raised."
            )

    def opened(self, principal: Principal, socket: object) -> None:
        self._sockets.setdefault(_caller(principal), set()).add(socket)

    def closed(self, principal: Principal, socket: object) -> None:
        (sockets := self._sockets.get(caller := _caller(principal), set())).discard(socket)
        if not sockets:
            self._sockets.pop(caller, None)


def _caller(principal: Principal) -> str:
    """A job counts by itself, so that its owner can still stop it."""
    session = principal.session
    return f"The session {session.id}" if session else f"The user {principal.name}"
