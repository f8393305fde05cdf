"""Telling contents apart, between a copy and its store."""

import hashlib
from collections.abc import Iterable

from aliquot.storage.tree import Entry, Kind

FOLDER = "folder"
"""The digest of one."""


class Digest:
    """Of a file's content. It begins with the size, so that most can be told apart unread."""

    def __init__(self, pieces: Iterable[bytes] = ()) -> None:
        self._hash, self.size = hashlib.sha256(), 0
        for piece in pieces:
            self.add(piece)

    def add(self, piece: bytes) -> bytes:
        self._hash.update(piece)
        self.size += len(piece)
        return piece

    def __str__(self) -> str:
        return f"{self.size}:{self._hash.hexdigest()[:32]}"


def plain_digest(entry: Entry) -> str:
    """Of what has no content."""
    return FOLDER if entry.kind is Kind.FOLDER else f"{entry.kind}:{entry.link}"
