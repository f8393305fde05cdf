"""The parts, put together, and the work that they do unasked."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aliquot.client.home import Home
from aliquot.control.access import Principal
from aliquot.control.audit import Audit
from aliquot.control.cache.parts import Caches
from aliquot.control.identities import Identities
from aliquot.control.inventory import Inventory
from aliquot.control.sessions import Sessions
from aliquot.control.team import Team
from aliquot.control.vfolders import uploads
from aliquot.control.vfolders.binding import Binding
from aliquot.control.vfolders.catalogue import Catalogue
from aliquot.control.vfolders.files import Files
from aliquot.control.vfolders.keeping import Keeper
from aliquot.control.vfolders.mounted import Mounted
from aliquot.control.vfolders.mounts import Mounts
from aliquot.control.vfolders.moving import Mover
from aliquot.control.vfolders.staging import Staging
from aliquot.control.vfolders.stores import Stores
from aliquot.control.vfolders.syncing import Syncing
from aliquot.control.vfolders.usage import Usage
from aliquot.control.vfolders.views import Views
from aliquot.db.vfolder_store import VfolderStore
from aliquot.model.errors import AliquotError, Unavailable

log = logging.getLogger("aliquot")

_FLUSH_INTERVAL = 2
_TIDY_INTERVAL = 3600


class Vfolders:
    def __init__(
        self,
        home: Home,
        sessions: Sessions,
        inventory: Inventory,
        team: Team,
        identities: Identities,
        audit: Audit,
        principal_of: Callable[[str], Principal],
    ) -> None:
        self._settings = inventory.config.storage
        store = VfolderStore(sessions.store.database)
        self.catalogue = catalogue = Catalogue(store, audit, sessions.wake_listeners)
        self.stores = stores = Stores(inventory.config, home, team, identities)
        self.usage = usage = Usage(catalogue, stores)
        self.files = Files(sessions, catalogue, usage)
        self.uploads = uploads.Uploads(self.files, usage)
        self.mounts = Mounts(catalogue, stores, usage)
        mounted = Mounted(home.state / "journals", sessions, inventory, catalogue, stores)
        binding = Binding(inventory, catalogue, stores, usage)
        self.caches = caches = Caches(
            home.state / "warm-ups", inventory, catalogue, stores, binding, mounted, principal_of
        )
        self.staging = Staging(mounted, binding, caches.filling, principal_of)
        self.syncing = Syncing(mounted, self.files, usage, self._settings.write_back_timeout)
        self.keeper = Keeper(catalogue, stores, usage, team, sessions, mounted.unsent)
        self.keeper.on_gone = caches.forget
        self.mover = Mover(home.state / "moves", catalogue, stores, usage, self.files, self.keeper)
        self.views = Views(sessions, stores, mounted, self.mover, self._settings.trash_period)

    async def close(self) -> None:
        self.keeper.close()
        self.mover.close()
        await self.syncing.close()
        await self.caches.close()
        self.usage.close()
        self.stores.close()
        with suppress(Unavailable):
            self.catalogue.flush()

    async def run(self) -> None:
        self.caches.begin()
        await asyncio.gather(self._write_back(), self._flush(), self._tidy())

    async def _write_back(self) -> None:
        while True:
            self.syncing.begin_rounds()
            await asyncio.sleep(self._settings.write_back_interval)

    async def _flush(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_INTERVAL)
            with suppress(Unavailable):
                self.catalogue.flush()

    async def _tidy(self) -> None:
        while True:
            try:
                await self.mover.conclude_all()
                await self.keeper.empty_trash(time.time() - self._settings.trash_period)
                for vfolder in list(self.catalogue.all.values()):
                    with suppress(AliquotError):
                        store = self.stores.of(vfolder)
                        await store.do(partial(uploads.sweep, store))
            except Exception:
                log.exception("Tidying the vfolders failed.")
            await asyncio.sleep(min(_TIDY_INTERVAL, self._settings.trash_period))
