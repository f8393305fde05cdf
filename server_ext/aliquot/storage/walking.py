"""The entries below a folder."""

from collections.abc import Callable

from aliquot.storage.entries import DRAFT_PREFIX, Entry
from aliquot.storage.items import Item
from aliquot.storage.sweep import Visitor


def is_gone(folder: Item, error: OSError) -> bool:
    """Whether it cannot be read because someone has removed it since it was listed."""
    return bool(folder.parent) and isinstance(error, FileNotFoundError | NotADirectoryError)


class Walk(Visitor[Entry]):
    """Without drafts. What is being written may lose a file or a folder meanwhile."""

    needs_statuses = only_looks = True

    def visit(self, item: Item, give: Callable[[Entry], None]) -> bool:
        if not item.parent:
            return True
        if item.name.startswith(DRAFT_PREFIX):
            return False
        try:
            give(item.entry())
        except FileNotFoundError:
            return False
        return True

    def cannot_read(self, folder: Item, error: OSError) -> None:
        if not is_gone(folder, error):
            raise error
