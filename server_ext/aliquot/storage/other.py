"""A folder of any other fsspec file system, through only those calls that read no patterns."""

import errno
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import fsspec
from fsspec.utils import tokenize

from aliquot.model.files import is_inside
from aliquot.storage.flat import LINK_SUFFIX, FlatTree
from aliquot.storage.tree import (
    DRAFT_PREFIX,
    Entry,
    Kind,
    changed,
    draft_name,
    failure,
    join,
    parent_of,
    unreachable,
)

_MARK = f"{DRAFT_PREFIX}folder"
"""An empty file that keeps a folder in being, in a store that has none."""
_TIMES = "mtime", "LastModified", "last_modified", "updated", "modified", "created"
_TAGS = "ETag", "etag", "generation"


def _entry(path: str, info: Mapping[str, Any]) -> Entry:
    if info["type"] != "file" or info.get("islink"):
        is_folder = info["type"] == "directory" and not info.get("islink")
        return Entry(path, Kind.FOLDER if is_folder else Kind.OTHER)
    when = next(filter(None, map(info.get, _TIMES)), None)
    seconds = when.timestamp() if isinstance(when, datetime) else when
    modified = int(seconds * 1e9) if isinstance(seconds, int | float) else 0
    tag = next(filter(None, map(info.get, _TAGS)), None)
    version = tokenize(info["size"], tag or modified)
    return Entry(path, Kind.FILE, info["size"], modified, version, is_tagged=bool(tag))


class FsspecTree(FlatTree):
    def __init__(
        self, protocol: str, root: str, options: Mapping[str, Any], spool: Path | None
    ) -> None:
        super().__init__(root, spool)
        self._protocol, self._options = protocol, {**options, "use_listings_cache": False}
        self._threads = threading.local()

    def _look(self, path: str) -> Entry | None:
        for name in (path, path + LINK_SUFFIX):
            with suppress(FileNotFoundError, NotADirectoryError), self._connected(path) as fs:
                return _entry(name, fs.info(self._full(name)))
        return None

    def _below(self, path: str) -> Iterator[Entry]:
        with self._connected(path) as fs:
            found = fs.ls(self._full(path), detail=True)
        for info in found:
            name = info["name"].rstrip("/").rpartition("/")[2]
            is_itself = info["name"].strip("/") == self._full(path).strip("/")
            if is_inside(name) and not (is_itself or name.startswith(DRAFT_PREFIX)):
                yield _entry(join(path, name), info)

    def _fetch(self, entry: Entry, start: int, count: int) -> bytes:
        with self._connected(entry.path) as fs:
            data = fs.cat_file(self._full(entry.path), start=start, end=start + count)
            now = _entry(entry.path, fs.info(self._full(entry.path)))
        if now.version != entry.version:
            raise changed(entry.path)
        return bytes(data)

    def _upload(self, path: str, file: Path) -> Entry:
        target, folder = self._full(path), self._full(parent_of(path))
        with self._connected(path) as fs:
            fs.makedirs(folder, exist_ok=True)
            # A store that cannot rename is one of objects, which appear whole.
            if type(fs).mv is fsspec.AbstractFileSystem.mv:
                fs.put_file(str(file), target)
            else:
                fs.put_file(str(file), draft := f"{folder}/{draft_name()}")
                fs.mv(draft, target)
            return _entry(path, fs.info(target))

    def _mark_folder(self, path: str) -> None:
        with self._connected(path) as fs:
            fs.makedirs(self._full(path), exist_ok=True)
            fs.pipe_file(f"{self._full(path)}/{_MARK}", b"")

    def _delete(self, entry: Entry) -> None:
        full = self._full(entry.path)
        with self._connected(entry.path) as fs:
            if entry.kind is not Kind.FOLDER:
                fs.rm_file(full)
                return
            with suppress(FileNotFoundError):
                fs.rm_file(f"{full}/{_MARK}")
            if fs.exists(full):
                fs.rmdir(full)

    @contextmanager
    def _connected(self, path: str) -> Iterator[Any]:
        """Each thread has its own, since not all can be shared."""
        try:
            if getattr(self._threads, "fs", None) is None:
                options = {**self._options, "skip_instance_cache": True}
                self._threads.fs = fsspec.filesystem(self._protocol, **options)
            yield self._threads.fs
        except (FileNotFoundError, NotADirectoryError):
            raise failure(errno.ENOENT, path) from None
        except Exception as error:
            number = getattr(error, "errno", None)
            if number in (errno.EACCES, errno.ENOSPC, errno.EDQUOT, errno.EINVAL):
                raise failure(
                    number, path, getattr(error, "strerror", os.strerror(number))
                ) from None
            self._threads.fs = None
            raise unreachable(str(error) or repr(error)) from None
