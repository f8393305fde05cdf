"""A walk that restores the ownership of a folder of this machine, and removes forgotten drafts."""

import stat
import time
from collections.abc import Callable
from contextlib import suppress

from aliquot.storage.entries import DRAFT_PREFIX, Entry
from aliquot.storage.items import Item
from aliquot.storage.ownership import Ownership
from aliquot.storage.posix_folder import opened
from aliquot.storage.walking import Walk

_DRAFT_LIFE = 86400


class Tidying(Walk):
    def __init__(self, ownership: Ownership | None) -> None:
        self._ownership = ownership
        self.only_looks = ownership is None

    def visit(self, item: Item, give: Callable[[Entry], None]) -> bool:
        is_listed = super().visit(item, give)
        with suppress(OSError):
            if item.name.startswith(DRAFT_PREFIX):
                if time.time() - item.status().st_mtime_ns / 1e9 >= _DRAFT_LIFE:
                    item.folder.remove(item)
            elif item.parent and item.format in (stat.S_IFDIR, stat.S_IFREG):
                self._restore(item)
        return is_listed

    def leave(self, folder: Item, give: Callable[[Entry], None]) -> None:
        """The top comes last, so that it tells whether all is done."""
        if not (folder.parent or folder.has_failed):
            self._restore(folder)

    def _restore(self, item: Item) -> None:
        if self._ownership and not self._ownership.is_met_by(item.posix_status("owners")):
            with opened(item) as file:
                self._ownership.restore(file)
