"""Which controller a Jupyter server forwards to. Logging in or out changes that while it runs."""

import asyncio
from collections.abc import Callable

from aliquot.client.connection import Connection
from aliquot.client.destination import Destination, find_destination
from aliquot.client.home import Home
from aliquot.model.errors import AliquotError


class Attachment:
    def __init__(self, home: Home, *, stays_local: bool) -> None:
        self._home, self.stays_local = home, stays_local
        self._destination: Destination | AliquotError = self._find()
        self._shared: Connection | None = None
        self.hang_ups: set[Callable[[], None]] = set()
        """Of the browsers' open sockets."""

    @property
    def destination(self) -> Destination:
        if isinstance(self._destination, AliquotError):
            raise self._destination.with_traceback(None)
        return self._destination

    @property
    def is_local(self) -> bool:
        return self._destination == Destination.at(self._home)

    @property
    def shared(self) -> Connection:
        self._shared = self._shared or self.connect()
        return self._shared

    def connect(self) -> Connection:
        """A connection of the caller's own. A kernel so stays with the controller that has it."""
        return Connection(self.destination)

    async def refresh(self) -> None:
        found = await asyncio.to_thread(self._find)  # A home may be on a slow NAS.
        is_same, self._destination = found == self._destination, found
        if not is_same:
            for hang_up in list(self.hang_ups):
                hang_up()
            await self.close()

    async def close(self) -> None:
        if shared := self._shared:
            self._shared = None
            await shared.close()

    def _find(self) -> Destination | AliquotError:
        try:
            found = None if self.stays_local else find_destination()
        except AliquotError as error:
            return error
        return found if found and not found.home else Destination.at(self._home)
