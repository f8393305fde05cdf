"""One version on disk.

about.json   its `Version`. A folder without it is half made or half removed.
door/        its manifest; and if it is lazy, the socket for its blocks
tree/        its files. Each is whole, and is a hard link to the same file of other versions.
drafts/      files that are arriving, by their place in the manifest
blocks/      in place of the last two, if it is lazy
flushed      there once a power cut can no longer leave a file with the wrong content
"""

import json
import os
import shutil
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

from aliquot.engines.cache.protocol import DOOR, TREE, Admission, Version
from aliquot.node import linux, manifest
from aliquot.node.manifest import FILE, FOLDER, Item
from aliquot.node.status_file import boot_id
from aliquot.storage.ownership import remove_tree

_ABOUT, _FLUSHED = "about.json", "flushed"
_FORMAT = 1
_OPEN, _CLOSED = 0o755, 0o555
_PAGE = 4096


def in_pages(size: int) -> int:
    """What a file of that size takes up."""
    return -(-size // _PAGE) * _PAGE


class VersionFolder:
    def __init__(self, version: Version) -> None:
        self.version, self.path = version, Path(version.folder)
        self.door, self.blocks = self.path / DOOR, self.path / "blocks"
        self._tree, self._drafts = f"{self.path}/{TREE}", f"{self.path}/drafts"

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """None if it cannot be trusted."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            about = json.loads((path / _ABOUT).read_bytes())
            is_intact = about["boot"] == boot_id() or (path / _FLUSHED).exists()
            if about["format"] == _FORMAT and is_intact:
                return cls(replace(Version(**about["version"]), folder=str(path)))
        return None

    @classmethod
    def make(cls, version: Version, packed: bytes) -> Self:
        self = cls(version)
        remove_tree(self.path)
        self.door.mkdir(parents=True)
        for each in (self.path, self.door):  # The tier's folder is what keeps others out.
            each.chmod(_OPEN)
        (self.door / manifest.FILE_NAME).write_bytes(packed)
        (self.door / manifest.FILE_NAME).chmod(0o444)
        self.note()
        return self

    @property
    def exists(self) -> bool:
        """A cleaner of temporary files may have been here."""
        return (self.path / _ABOUT).exists() and (self.door / manifest.FILE_NAME).exists()

    def items(self) -> list[Item]:
        return manifest.read(str(self.door))

    def packed(self) -> bytes:
        return (self.door / manifest.FILE_NAME).read_bytes()

    def note(self, **changes: Any) -> None:
        self.version = replace(self.version, **changes)
        about = {"format": _FORMAT, "boot": boot_id(), "version": asdict(self.version)}
        (draft := self.path / f"{_ABOUT}.new").write_text(json.dumps(about))
        draft.replace(self.path / _ABOUT)

    def remove(self) -> None:
        self.version = replace(self.version, is_whole=False)
        (self.path / _ABOUT).unlink(missing_ok=True)
        remove_tree(self.path)

    def inspect(self, items: Sequence[Item]) -> dict[Item, int]:
        """Returns the files that it lacks, with their places. What does not belong is removed."""
        lacking = {item.path: place for place, item in enumerate(items)}
        top, is_damaged = self.file_of(items[0]), False
        for path, found in _walk(top, items[0].path) if os.path.isdir(top) else ():
            if path in lacking and _is_intact(found, items[lacking[path]]):
                del lacking[path]
            else:
                is_damaged = True
                os.chmod(os.path.dirname(found.path), _OPEN)
                is_folder = found.is_dir(follow_symlinks=False)
                remove_tree(Path(found.path)) if is_folder else os.unlink(found.path)
        if os.path.isdir(top):
            del lacking[items[0].path]
        if lacking or is_damaged:
            self._open(items)
        return {items[place]: place for place in lacking.values() if items[place].kind == FILE}

    def _open(self, items: Sequence[Item]) -> None:
        (self.path / _FLUSHED).unlink(missing_ok=True)
        self.note(is_whole=False)
        os.makedirs(self._drafts, exist_ok=True)
        above = map(str, reversed(PurePosixPath(items[0].path).parents))
        for path in (*above, *(item.path for item in items if item.kind == FOLDER)):
            os.makedirs(f"{self._tree}/{path}", exist_ok=True)
            os.chmod(f"{self._tree}/{path}", _OPEN)

    def file_of(self, item: Item) -> str:
        return f"{self._tree}/{item.path}"

    def take_from(self, other: "VersionFolder", lacking: dict[Item, int]) -> None:
        """Those that it has leave `lacking`."""
        is_near = other.version.tier == self.version.tier
        for item in filter(lacking.__contains__, other.items() if lacking else ()):
            source, target = other.file_of(item), self.file_of(item)
            with suppress(FileNotFoundError, NotADirectoryError):
                if _matches(os.lstat(source), item):
                    os.link(source, target) if is_near else self._copy(source, item, lacking[item])
                    del lacking[item]

    def _copy(self, source: str, item: Item, place: int) -> None:
        shutil.copyfile(source, draft := f"{self._drafts}/{place}")
        _publish(draft, self.file_of(item), item)

    def expect(self, items: Sequence[Item], lacking: dict[Item, int]) -> "Arrival":
        begun = {}
        with suppress(FileNotFoundError), os.scandir(self._drafts) as drafts:
            begun = {int(each.name): each.stat().st_size for each in drafts}
        # The newest come first: they are the likeliest to change again before their turn.
        missing = sorted(lacking.values(), key=lambda place: -items[place].modified)
        begun = {place: begun[place] for place in missing if place in begun}
        absent = sum(item.size for item in lacking) - sum(begun.values())
        if not self.version.is_lazy:
            self.note(stored=self.version.size - absent)
        return Arrival(self, items, Admission(self.version, missing, begun))

    def append(self, item: Item, place: int, data: memoryview, *, is_last: bool) -> None:
        draft = f"{self._drafts}/{place}"
        file = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            while data:
                data = data[os.write(file, data) :]
        finally:
            os.close(file)
        if is_last:
            _publish(draft, self.file_of(item), item)

    def seal(self, items: Sequence[Item]) -> None:
        """Links come last, so nothing is ever written through one."""
        if not self.version.is_whole:
            for item in reversed(items):
                if item.kind == FOLDER:
                    os.chmod(self.file_of(item), _CLOSED)
                elif item.link is not None:
                    with suppress(FileExistsError):
                        os.symlink(item.link, self.file_of(item))
            remove_tree(Path(self._drafts))
            self.note(is_whole=True, stored=self.version.size)
        if not (self.path / _FLUSHED).exists():
            threading.Thread(target=self._flush, daemon=True).start()

    def _flush(self) -> None:
        """Nobody waits for it."""
        with suppress(OSError):
            linux.flush_file_system(str(self.path))
            if self.version.is_whole:
                (self.path / _FLUSHED).touch()


class Arrival:
    """The missing files of a version, from one stream of bytes."""

    def __init__(self, folder: VersionFolder, items: Sequence[Item], admission: Admission) -> None:
        self.admission, self._folder, self._items = admission, folder, items
        self._left, self._begun = list(reversed(admission.missing)), dict(admission.begun)
        self._stored = admission.version.stored

    def feed(self, data: bytes) -> None:
        rest = memoryview(data)
        while self._left:
            item, begun = self._items[place := self._left[-1]], self._begun.pop(place, 0)
            part, rest = rest[: item.size - begun], rest[item.size - begun :]
            is_last = begun + len(part) == item.size
            if part or is_last:
                self._folder.append(item, place, part, is_last=is_last)
            self._stored += len(part)
            if not is_last:
                self._begun[place] = begun + len(part)
                return
            self._left.pop()

    def pause(self) -> None:
        self._folder.note(stored=self._stored)

    def end(self) -> bool:
        """Returns whether all has arrived."""
        self.feed(b"")
        self.pause()
        if not self._left:
            self._folder.seal(self._items)
        return not self._left


def _publish(draft: str, target: str, item: Item) -> None:
    os.utime(draft, ns=(item.modified, item.modified))
    os.rename(draft, target)
    os.chmod(target, item.cached_mode)  # Last, since a draft must stay writable.


def _walk(folder: str, path: str) -> Iterator[tuple[str, "os.DirEntry[str]"]]:
    """The caller may remove what it is given."""
    left = [(folder, path)]
    while left:
        folder, path = left.pop()
        for found in list(os.scandir(folder)):
            yield (inner := f"{path}/{found.name}".lstrip("/")), found
            if found.is_dir(follow_symlinks=False) and os.path.lexists(found.path):
                left.append((found.path, inner))


def _is_intact(found: "os.DirEntry[str]", item: Item) -> bool:
    if item.kind == FILE:
        return _matches(found.stat(follow_symlinks=False), item)
    if item.kind == FOLDER:
        return found.is_dir(follow_symlinks=False)
    return found.is_symlink() and os.readlink(found.path) == item.link


def _matches(found: os.stat_result, item: Item) -> bool:
    """To the second, which is all that some file systems keep."""
    facts = found.st_mode, found.st_size, found.st_mtime_ns // 10**9
    return facts == (stat.S_IFREG | item.cached_mode, item.size, item.modified // 10**9)
