"""What a word of the command line names. It is literal: only a shell expands patterns."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from aliquot.model.errors import InvalidInput, quoted
from aliquot.storage.items import Item
from aliquot.storage.posix_folder import item_at

if TYPE_CHECKING:
    from aliquot.client.vfolders.places import Place
    from aliquot.storage.tree import Tree

T = TypeVar("T")

VFOLDER = "vfolder://"

_THREADS = 64
_STORE_THREADS = 16
"""Each of a store's requests costs enough of Python's time that more would gain nothing."""


@dataclass(frozen=True)
class Operand:
    text: str
    path: str = ""
    """If it is this machine's."""
    place: "Place | None" = None
    """If it is not."""

    @property
    def name(self) -> str:
        return os.path.basename(self.text.rstrip("/"))

    @property
    def threads(self) -> int:
        return _THREADS if self.place is None or self.place.is_here else _STORE_THREADS

    def item(self, *, follow: bool = False, to_change: bool = False) -> Item:
        """Its paths begin as the user wrote it. A slash at the end follows a link too."""
        if self.place is None:
            is_followed = follow and os.path.islink(self.path)
            path = os.path.realpath(self.path, strict=True) if is_followed else self.path
            return item_at(path, self.text)
        place = self.place.followed()[0] if follow or self.text.endswith("/") else self.place
        item = (place.to_write() if to_change else place.tree).item(place.path)
        item.path = self.text
        return item

    def as_place(self, *, follow: bool = True) -> "Place":
        from aliquot.client.vfolders.places import local_place

        return self.place or local_place(self.path, follow=follow)


def operands_of(texts: Iterable[str]) -> list[Operand]:
    """All are checked before any is worked on. That contacts nobody."""
    tree_at = cache(_tree_at)
    found = []
    for text in texts:
        scheme, is_url, rest = text.partition("://")
        if text.startswith("vfolder:") and not is_url and not os.path.lexists(text):
            raise InvalidInput(f"Write {quoted(text)} with two slashes: {VFOLDER}NAME/PATH.")
        if not is_url or "/" in scheme or os.path.lexists(f"{scheme}:"):
            found.append(Operand(text, text))
        elif scheme in ("file", "local"):
            found.append(Operand(text, rest))
        else:
            from aliquot.client.vfolders.places import Place, Places

            if ".." in rest.split("/") or not rest.strip("/"):
                raise InvalidInput(f"{quoted(text)} must name a place, and have no `..`.")
            if text.startswith(VFOLDER):
                try:
                    place = Places().of(rest)
                except OSError as error:
                    raise InvalidInput(f"{quoted(text)}: {error.strerror}") from None
            else:
                above, _, name = rest.rstrip("/").rpartition("/")
                root, name = (above, name) if above else (rest.removesuffix("/."), "")
                place = Place(tree_at(f"{scheme}://{root}"), "" if name == "." else name)
            found.append(Operand(text, place=place))
    return found


def _tree_at(url: str) -> "Tree":
    """Options come from fsspec's configuration, so that no secret is in a process list."""
    from fsspec.config import conf

    from aliquot.storage.urls import protocol_of, remote_tree

    return remote_tree(url, conf.get(protocol_of(url), {}))


def fact_of(text: str, take: Callable[[Item], T], *, follow: bool = True) -> T:
    """Of a file that an option refers to."""
    try:
        return take(operands_of([text])[0].item(follow=follow))
    except OSError as error:
        raise InvalidInput(f"{quoted(text)}: {error.strerror}") from None
