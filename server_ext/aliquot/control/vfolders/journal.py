"""What is known of one member's mounts: which are copies, and what each copy last agreed on with
its store. Whatever differs from that is unsent, so no write can be forgotten.

A journal is a file of JSON lines: a header, then changes. The header is flushed to disk. A change
that a crash loses costs only a comparison of contents, or at worst a conflict that keeps both.
"""

import asyncio
import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import TypeAdapter, ValidationError

from aliquot.control.vfolders import state_files
from aliquot.engines.cache.protocol import Version
from aliquot.engines.protocol import MemberRef, MountSpec
from aliquot.engines.threads import to_the_end
from aliquot.model.vfolders import Mount
from aliquot.storage.posix import PosixTree

log = logging.getLogger("aliquot")

_SLACK = 1000


class Base(NamedTuple):
    """One path, as both sides had it."""

    local: str
    """Its version in the copy."""
    remote: str
    """And in the store."""
    digest: str
    size: int = 0
    mode: int | None = None
    modified: int = 0
    """In the copy."""
    aside: str | None = None
    """Where it is in the store, if its own path is another's."""
    sending: str | None = None
    """The digest of a later content, which the store may have got."""


@dataclass(frozen=True)
class Header:
    member: MemberRef
    engine: str
    owner: str
    mounts: tuple[Mount, ...]
    specs: tuple[MountSpec, ...]
    versions: Mapping[int, Version] = field(default_factory=dict)
    """What the node's cache has of them, by their numbers."""
    is_staged: bool = False
    """Only after that may the member start."""
    version: int = 1


_HEADER = TypeAdapter(Header)


class Journal:
    def __init__(self, folder: Path, header: Header) -> None:
        self.header, self._file = header, folder / header.member.id
        self.bases: list[dict[str, Base]] = [{} for _ in header.mounts]
        self.turn = asyncio.Lock()
        self._changes = 0

    @classmethod
    def all_in(cls, folder: Path) -> Iterator[Self]:
        for name in (entry.path for entry in PosixTree(folder).list("")):
            with (folder / name).open() as lines:
                try:
                    self = cls(folder, _HEADER.validate_json(next(lines, "")))
                except ValidationError:
                    log.error("The journal %s is damaged. Its copies stay on their node.", name)
                    continue
                for line in lines:
                    with suppress(ValueError):  # Cut short by a crash, or a full disk.
                        number, path, base = json.loads(line)
                        self._set(number, path, base and Base(*base))
            yield self

    @property
    def copies(self) -> list[int]:
        return [number for number, spec in enumerate(self.header.specs) if spec.root is None]

    @property
    def versions_in_use(self) -> dict[int, Version]:
        """A copy needs its version only until it has been filled."""
        header = self.header
        return {
            n: v for n, v in header.versions.items() if header.specs[n].root or not header.is_staged
        }

    @property
    def written_copies(self) -> list[int]:
        """Those that the member may have changed."""
        header = self.header
        return [n for n in self.copies if header.is_staged and not header.mounts[n].read_only]

    @property
    def written_in_place(self) -> set[str]:
        """The ids of vfolders."""
        pairs = zip(self.header.mounts, self.header.specs, strict=True)
        return {mount.vfolder for mount, spec in pairs if spec.root and not mount.read_only}

    def note(self, number: int, path: str, base: Base | None) -> None:
        if self.header.is_staged:
            with state_files.explained(), self._file.open("ab") as file:
                file.write(_change(number, path, base))
        self._set(number, path, base)

    async def save(self, *, is_staged: bool) -> None:
        """In its turn."""
        header = replace(self.header, is_staged=is_staged)

        def lines() -> Iterator[bytes]:
            yield _HEADER.dump_json(header)
            for number, bases in enumerate(self.bases if is_staged else ()):
                for path, base in bases.items():
                    yield _change(number, path, base)

        await to_the_end(lambda: state_files.write(self._file, lines()))
        self.header, self._changes = header, 0

    async def compact(self) -> None:
        if self._changes > _SLACK + 2 * sum(map(len, self.bases)):
            await self.save(is_staged=self.header.is_staged)

    def erase(self) -> None:
        self._file.unlink(missing_ok=True)

    def _set(self, number: int, path: str, base: Base | None) -> None:
        self._changes += 1
        if base:
            self.bases[number][path] = base
        else:
            self.bases[number].pop(path, None)


def _change(number: int, path: str, base: Base | None) -> bytes:
    return f"\n{json.dumps([number, path, base])}".encode()
