"""What one version of a folder has. The controller writes it, and a node's cache keeps it."""

import json
import zlib
from collections.abc import Sequence
from typing import NamedTuple

FILE_NAME = "manifest"
FILE, FOLDER, LINK = "file", "folder", "link"


class Item(NamedTuple):
    """Equal items have equal content. The first of a manifest is the folder that has the rest."""

    path: str
    """In its vfolder, so that a folder's version shares files with that of the whole."""
    kind: str
    size: int = 0
    modified: int = 0
    version: str = ""
    mode: int | None = None
    link: str | None = None
    salt: str = ""
    """Random, where the store's version might not show a change."""

    @property
    def cached_mode(self) -> int:
        """Whoever is given a mount can read it all. Nobody can write."""
        return 0o555 if self.kind != FILE or (self.mode or 0) & 0o111 else 0o444


def pack(items: Sequence[Item]) -> bytes:
    return zlib.compress(json.dumps(items, separators=(",", ":")).encode(), 1)


def unpack(data: bytes) -> list[Item]:
    return list(map(Item._make, json.loads(zlib.decompress(data))))


def read(folder: str) -> list[Item]:
    with open(f"{folder}/{FILE_NAME}", "rb") as file:
        return unpack(file.read())
