"""Removing a folder with all that it has."""

from collections.abc import Callable
from contextlib import closing
from itertools import chain

from aliquot.storage.items import Item
from aliquot.storage.sweep import Failure, Sweep, Visitor, is_about_store


class Removal(Visitor[str]):
    def __init__(self, word: Callable[[Item], str] | None = None) -> None:
        """`word` says that something has been removed."""
        self._word = word

    def visit(self, item: Item, give: Callable[[str], None]) -> bool:
        if not item.is_folder:
            self.remove(item, give)
        return True

    def cannot_read(self, folder: Item, error: OSError) -> None:
        folder.state = error.with_traceback(None)  # It does not matter if the folder is empty.

    def leave(self, folder: Item, give: Callable[[str], None]) -> None:
        try:
            if not folder.has_failed:  # Then it is not empty, and why has been said.
                self.remove(folder, give)
        except OSError as error:
            raise folder.state or error from None

    def remove(self, item: Item, give: Callable[[str], None]) -> None:
        try:
            item.folder.remove(item)
        except FileNotFoundError:
            return  # Someone else was faster.
        if self._word:
            give(self._word(item))


def remove_whole(top: Item) -> None:
    """It removes all that it can, and then raises the first failure."""
    first: OSError | None = None
    with closing(Sweep(top, Removal()).batches()) as batches:
        for result in chain.from_iterable(batches):
            if isinstance(result, Failure):
                first = first or result.error
                if is_about_store(result.error):
                    break
    if first:
        raise first
