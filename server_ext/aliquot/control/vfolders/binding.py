"""Whether a member gets a vfolder's own folder, or something by way of its node's cache."""

import os
from functools import partial

from aliquot.control.access import Access, Principal
from aliquot.control.inventory import Inventory
from aliquot.control.vfolders.catalogue import Catalogue, require, require_writing
from aliquot.control.vfolders.mounts import find_folder
from aliquot.control.vfolders.stores import Store, Stores
from aliquot.control.vfolders.usage import Usage
from aliquot.db.records import SessionRecord
from aliquot.engines.protocol import MountSpec
from aliquot.model.vfolders import Mount
from aliquot.storage.posix import PosixTree
from aliquot.storage.tree import Tree


def _is_tidy(tree: Tree) -> bool:
    return isinstance(tree, PosixTree) and tree.is_tidy()


class Binding:
    def __init__(
        self, inventory: Inventory, catalogue: Catalogue, stores: Stores, usage: Usage
    ) -> None:
        self._inventory, self._catalogue = inventory, catalogue
        self._stores, self._usage = stores, usage

    async def checked_store(self, owner: Principal, mount: Mount) -> Store:
        """A share may have been taken back while the session waited."""
        require(owner, Access.READER, vfolder := self._catalogue.find(owner, mount.vfolder))
        store = self._stores.of(vfolder, owner.name)
        if not mount.read_only:
            require_writing(owner, vfolder, mount.path)
            if mount.path:
                await store.finish(lambda tree: tree.make_folder(mount.path))
        await store.run(partial(find_folder, mount.path))
        return store

    def is_cached(self, store: Store, node: str, *, read_only: bool = True) -> bool:
        """As a rule. A folder that cannot be bound for some one session is cached for that too."""
        entry = self._inventory.nodes.get(node)
        is_seen = entry and self._stores.is_seen_by(store, node, entry.config)
        return not is_seen or (read_only and self._stores.opts_into_cache(store))

    async def spec_for(
        self, store: Store, record: SessionRecord, node: str, mount: Mount
    ) -> MountSpec:
        """Bound, or else a copy."""
        at_home = mount.folder.startswith(".")
        if self._is_within_reach(store, record, node, mount) and await self._is_usable(store):
            return MountSpec(mount.place, mount.read_only, str(store.path), mount.path, at_home)
        return MountSpec(mount.place, mount.read_only, None, at_home=at_home)

    def _is_within_reach(
        self, store: Store, record: SessionRecord, node: str, mount: Mount
    ) -> bool:
        entry, account = self._inventory.nodes.get(node), record.spec.account
        if not (entry and self._stores.is_seen_by(store, node, entry.config)):
            return False
        if mount.path and record.spec.image and self._inventory.settings_of(record).runtime:
            return False  # A sandbox hides which folder it was given, so that cannot be checked.
        if store.vfolder.source:
            return True  # Its own permissions count.
        if store.ownership is None:
            return account is None
        uid = account.uid if account else os.geteuid()
        return store.ownership.is_open or store.ownership.uid == uid

    async def _is_usable(self, store: Store) -> bool:
        """Whose its files should be changes with its shares, and with its owner's account."""
        if store.vfolder.source is not None or await store.run(_is_tidy):
            return True
        await self._usage.measure(store.vfolder.id)
        return await store.run(_is_tidy)
