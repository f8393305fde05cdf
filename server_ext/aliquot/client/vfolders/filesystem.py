"""`vfolder://NAME/path`, for fsspec and all that builds on it."""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from glob import has_magic
from operator import itemgetter
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.compression import compr
from fsspec.core import get_compression
from fsspec.implementations.local import LocalFileSystem

from aliquot.client.background_loop import run
from aliquot.client.vfolders.file import Compressing, VfolderFile, VfolderText
from aliquot.client.vfolders.managing import AsyncVfolders
from aliquot.client.vfolders.places import Place, Places, local_place
from aliquot.client.vfolders.transfers import copy_one, is_below_top, moves, prepared
from aliquot.client.vfolders.tree import as_os_errors
from aliquot.model.vfolders import PROTOCOL
from aliquot.storage.tree import ROOT, Entry, Kind, failure, join, not_a, relative_to

Info = dict[str, Any]

_TYPES = {Kind.FILE: "file", Kind.FOLDER: "directory", Kind.LINK: "link", Kind.OTHER: "other"}
_TEXT_OPTIONS = "encoding", "errors", "newline"
_ABSENT = errno.ENOENT, errno.ENOTDIR, errno.ELOOP


def _info(name: str, entry: Entry) -> Info:
    facts = {"mtime": entry.modified / 1e9, "version": entry.version, "mode": entry.mode}
    return {"name": name, "type": _TYPES[entry.kind], "size": entry.size, **facts}


def _each(paths: Any) -> Iterator[str]:
    return map(str, [paths] if isinstance(paths, str | os.PathLike) else paths)


def _raise_unless_absent(error: OSError) -> None:
    if error.errno not in _ABSENT:
        raise error


class VfolderFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """It finds the controller as `aliquot.Client` does, and inside a member uses the mounts.

    Nothing is cached. A path that exists is literal; only another can be a pattern. Whatever cannot
    be found out is an error, and never passes for a missing file or an empty folder.
    """

    protocol = PROTOCOL
    cachable = False

    def __init__(
        self,
        controller_url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | None = None,
        patience: float = 0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._places = Places(controller_url, token, ca_file, patience)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        stripped = super()._strip_protocol(path)
        return stripped.lstrip("/") if isinstance(stripped, str) else stripped

    def _place(self, path: str) -> Place:
        return self._places.of(self._strip_protocol(path))

    # Looking

    def info(self, path: str, **_options: Any) -> Info:
        path = self._strip_protocol(path)
        return _info(path, self._place(path).followed()[1] if path else ROOT)

    def ls(self, path: str, detail: bool = True, **_options: Any) -> list[Any]:
        try:
            found = sorted(self._below(self._strip_protocol(path), False), key=itemgetter("name"))
        except NotADirectoryError:
            found = [self.info(path)]
        return found if detail else [info["name"] for info in found]

    def find(
        self,
        path: str,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        **options: Any,
    ) -> Any:
        path = self._strip_protocol(path)
        if maxdepth is not None or not path:
            return super().find(path, maxdepth, withdirs, detail, **options)
        infos = list(filter(None, [self._look(path)]))
        if infos and infos[0]["type"] == "directory":
            infos += self._below(path, True)
        found = {info["name"]: info for info in infos if withdirs or info["type"] != "directory"}
        return dict(sorted(found.items())) if detail else sorted(found)

    def walk(
        self,
        path: str,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: Any = _raise_unless_absent,
        **options: Any,
    ) -> Any:
        return super().walk(path, maxdepth, topdown, on_error, **options)

    def _below(self, path: str, recursive: bool) -> Iterator[Info]:
        if not path:
            with as_os_errors():
                vfolders = run(AsyncVfolders(self._places.connection).list())
            ready = (each for each in vfolders if each.state == "ready")
            yield from (_info(each.full_name, ROOT) for each in ready)
            return
        place = self._place(path)
        for entry in place.tree.look_into(place.path, recursive=recursive):
            name, link = join(path, relative_to(entry.path, place.path)), entry.link
            # A link to a folder stays a link, so that no walk goes round in circles.
            if link and (target := self._look(name)) and target["type"] == "file":
                yield target | {"islink": True, "destination": link}
            else:
                yield _info(name, entry) | ({"islink": True, "destination": link} if link else {})

    def _look(self, path: str) -> Info | None:
        try:
            return self.info(path)
        except OSError as error:
            _raise_unless_absent(error)
        return None

    def exists(self, path: str, **_options: Any) -> bool:
        return self._look(path) is not None

    def lexists(self, path: str, **_options: Any) -> bool:
        try:
            place = self._place(path)
            return bool(place.tree.stat(place.path))
        except OSError as error:
            _raise_unless_absent(error)
        return False

    def isdir(self, path: str) -> bool:
        return (self._look(path) or {}).get("type") == "directory"

    def isfile(self, path: str) -> bool:
        return (self._look(path) or {}).get("type") == "file"

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"], UTC)

    def expand_path(
        self,
        path: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        assume_literal: bool = False,
        **options: Any,
    ) -> list[str]:
        found: set[str] = set()
        for each in _each(path):
            is_literal = assume_literal or not has_magic(each) or self.lexists(each)
            with suppress(FileNotFoundError):
                found.update(
                    super().expand_path([each], recursive, maxdepth, is_literal, **options)
                )
        if not found:
            raise failure(errno.ENOENT, str(path))
        return sorted(found)

    # Reading and writing

    def _open(self, path: str, mode: str = "rb", **options: Any) -> VfolderFile:
        return VfolderFile(self, path, self._place(path), mode, **options)

    def open(
        self,
        path: str,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **options: Any,
    ) -> Any:
        text = {key: options.pop(key) for key in _TEXT_OPTIONS if key in options}
        binary = mode if "b" in mode else f"{mode.replace('t', '')}b"
        writer = None if "r" in mode else get_compression(path, compression)
        reader = compression if "r" in mode else None
        file = super().open(path, binary, block_size, cache_options, reader, **options)
        if writer:
            file = Compressing(compr[writer](file, mode=mode[0]), file)
        return file if "b" in mode else VfolderText(file, **text)

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **_options: Any
    ) -> bytes:
        if min(start or 0, end or 0) < 0:
            start, end, _ = slice(start, end).indices(self.size(path))
        place = self._place(path)
        return place.tree.content(place.path, start or 0, end)

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **_options: Any) -> None:
        with self.open(path, "xb" if mode == "create" else "wb") as file:
            file.write(value)

    def get_file(
        self, rpath: str, lpath: Any = None, callback: Any = DEFAULT_CALLBACK, **options: Any
    ) -> None:
        is_path = isinstance(lpath, str | os.PathLike) and not options.get("outfile")
        if is_path and (os.path.isfile(lpath) or os.path.isdir(lpath) or not os.path.exists(lpath)):
            target = local_place(os.fspath(lpath), follow=not is_below_top(rpath, options))
            copy_one(self._place(rpath), target, is_below_top(rpath, options), callback)
        else:
            super().get_file(rpath, lpath, callback, **options)

    def put_file(
        self,
        lpath: Any,
        rpath: str,
        callback: Any = DEFAULT_CALLBACK,
        mode: str = "overwrite",
        **options: Any,
    ) -> None:
        if mode == "create" and self.lexists(rpath):
            raise failure(errno.EEXIST, rpath)
        is_below = is_below_top(lpath, options)
        source = local_place(os.fspath(lpath), follow=not is_below or os.path.isfile(lpath))
        copy_one(source, self._place(rpath), is_below, callback)

    def cp_file(self, path1: str, path2: str, **options: Any) -> None:
        copy_one(self._place(path1), self._place(path2), is_below_top(path1, options))

    def get(self, rpath: Any, lpath: Any, recursive: bool = False, **options: Any) -> None:
        paths = prepared(self, rpath, LocalFileSystem(), lpath, recursive, options)
        super().get(*paths, recursive, **options)

    def put(self, lpath: Any, rpath: Any, recursive: bool = False, **options: Any) -> None:
        paths = prepared(LocalFileSystem(), lpath, self, rpath, recursive, options)
        super().put(*paths, recursive, **options)

    def copy(self, path1: Any, path2: Any, recursive: bool = False, **options: Any) -> None:
        """fsspec would pass over a file that is not found, even if that is the target's fault."""
        options["on_error"] = options.get("on_error") or "raise"
        paths = prepared(self, path1, self, path2, recursive, options)
        super().copy(*paths, recursive, **options)

    # Changing

    def mkdir(self, path: str, create_parents: bool = True, **_options: Any) -> None:
        if not (create_parents or self.isdir(self._parent(path))):
            raise failure(errno.ENOENT, self._parent(path))
        self.makedirs(path)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if self.isdir(path):
            if not exist_ok:
                raise failure(errno.EEXIST, path)
        else:
            place = self._place(path)
            place.to_write().make_folder(place.path)

    def rmdir(self, path: str) -> None:
        place = self._place(path)
        if (entry := place.tree.stat(place.path)).kind is not Kind.FOLDER:
            raise not_a(Kind.FOLDER, entry)
        place.remove(recursive=False)

    def rm_file(self, path: str) -> None:
        self._place(path).remove(recursive=False)

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        """Only `*` makes a pattern here: a missing `a[1]` must not remove `a1`."""
        paths: list[str] = []
        for each in _each(path):
            is_deep = recursive and maxdepth is not None
            paths += self.expand_path(each, is_deep, maxdepth, assume_literal="*" not in each)
        for each in sorted(set(paths), reverse=True):
            self._place(each).remove(recursive=recursive and maxdepth is None)

    def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        **_options: Any,
    ) -> None:
        """fsspec would copy, and then remove whatever is at the source, copies included."""
        if path1 != path2:
            for source, target in moves(self, path1, path2, maxdepth):
                self._place(source).move_to(self._place(target))
