"""The parts, put together, and the work that they do unasked."""

from collections.abc import Callable
from pathlib import Path

from aliquot.control.access import Principal
from aliquot.control.cache.filling import Filling
from aliquot.control.cache.foresight import Foresight
from aliquot.control.cache.holdings import Holdings
from aliquot.control.cache.supplying import Supplying
from aliquot.control.cache.traffic import Volumes
from aliquot.control.cache.views import CacheViews
from aliquot.control.cache.warming import Warming
from aliquot.control.inventory import Inventory
from aliquot.control.vfolders.binding import Binding
from aliquot.control.vfolders.catalogue import Catalogue
from aliquot.control.vfolders.journal import Journal
from aliquot.control.vfolders.mounted import Mounted
from aliquot.control.vfolders.stores import Stores


class Caches:
    def __init__(
        self,
        folder: Path,
        inventory: Inventory,
        catalogue: Catalogue,
        stores: Stores,
        binding: Binding,
        mounted: Mounted,
        principal_of: Callable[[str], Principal],
    ) -> None:
        self._inventory, volumes = inventory, Volumes()
        self._holdings = holdings = Holdings(inventory, catalogue, mounted)
        self.filling = filling = Filling(holdings, volumes, catalogue.announce)
        shared = inventory, catalogue, stores, binding, holdings, filling
        self.warming = Warming(folder, *shared)
        self.foresight = Foresight(*shared, principal_of)
        self.views = CacheViews(inventory, catalogue, holdings, filling, self.warming, volumes)
        self._supplying = Supplying(holdings, mounted, catalogue, stores, volumes, filling.tell)
        mounted.on_change = self._follow
        inventory.observe(self._notice_node)

    def begin(self) -> None:
        self._supplying.follow()
        self.warming.resume()
        for node in self._inventory.nodes:
            self._holdings.tidy_soon(node)

    async def close(self) -> None:
        for part in (self.foresight, self.warming, self._supplying, self._holdings):
            await part.close()
        self.filling.listings.close()

    def forget(self, vfolder_id: str) -> None:
        """It has been trashed, or moved to another store."""
        self._holdings.forget(vfolder_id)
        self.warming.forget(vfolder_id, self._inventory.nodes)

    def _follow(self, journal: Journal) -> None:
        if journal.header.versions:
            self._supplying.follow()
            self._holdings.tidy_soon(journal.header.member.node)

    def _notice_node(self, node: str) -> None:
        if node in self._inventory.nodes:
            self._holdings.tidy_soon(node)
        else:
            self._holdings.surveys.pop(node, None)
