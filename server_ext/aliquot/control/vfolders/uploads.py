"""Large files, which arrive in pieces. All that is known of one is its file, so any can resume."""

import hashlib
import os
import secrets
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from aliquot.control.vfolders.files import Files, is_left_over
from aliquot.control.vfolders.stores import Store
from aliquot.control.vfolders.usage import Usage
from aliquot.model.errors import Conflict, NotFound
from aliquot.model.vfolder_requests import CommitRequest, UploadRequest, WriteQuery
from aliquot.model.vfolder_views import UploadView
from aliquot.storage.copying import Amount
from aliquot.storage.tree import Entry, Kind, not_a

_KEPT_FOR = 7 * 86400


def entry_for(request: WriteQuery, size: int) -> Entry:
    return Entry(request.path, Kind.FILE, size, request.modified or 0, mode=request.mode)


def _digest(*words: str) -> str:
    return hashlib.sha256("\0".join(words).encode()).hexdigest()[:32]


def sweep(store: Store) -> None:
    """Remove uploads that were given up, and what an earlier controller left."""
    for path in store.spool.glob("*"):
        with suppress(OSError):
            if is_left_over(path) or path.stat().st_ctime < time.time() - _KEPT_FOR:
                path.unlink()


class Uploads:
    def __init__(self, files: Files, usage: Usage) -> None:
        self._files, self._usage = files, usage
        self._committing: set[Path] = set()

    async def begin(self, store: Store, user: str, request: UploadRequest) -> UploadView:
        before = await store.run(lambda tree: tree.find(request.path))
        if before and before.kind is Kind.FOLDER:
            with store.explained():
                raise not_a(Kind.FILE, before)
        await self._usage.check(store.vfolder, (request.size or 0) - Amount.of(before).size)
        upload = _digest(request.path, request.key) if request.key else secrets.token_hex(16)

        def touch() -> int:
            with store.new_file(self._path(store, user, upload).name).open("ab") as file:
                return file.tell()

        return UploadView(id=upload, offset=await store.do(touch))

    async def add(
        self, store: Store, user: str, upload: str, offset: int, data: bytes
    ) -> UploadView:
        path = self._path(store, user, upload)
        # Whatever it will replace is no larger than all that there is.
        await self._usage.check(store.vfolder, offset + len(data) - store.vfolder.size)

        def write() -> None:
            with path.open("r+b") as file:
                file.seek(offset)
                file.write(data)
                file.flush()
                os.fdatasync(file.fileno())  # Resuming goes by its size.

        if offset > (size := await self._size(store, path)):
            raise Conflict(f"Only {size} bytes have arrived. Go on from there.", "gap")
        await store.do(write)
        return UploadView(id=upload, offset=max(size, offset + len(data)))

    async def commit(self, store: Store, user: str, upload: str, request: CommitRequest) -> Entry:
        """If it fails, what has arrived is kept for another try."""
        path = self._path(store, user, upload)
        if (size := await self._size(store, path)) != request.size:
            raise Conflict(f"{size} of its {request.size} bytes have arrived.", "gap")
        self._committing.add(path)
        try:
            like = entry_for(request, size)
            entry = await self._files.write(store, path, like, exclusive=request.exclusive)
        finally:
            self._committing.discard(path)
        await self.discard(store, user, upload)
        return entry

    async def discard(self, store: Store, user: str, upload: str) -> None:
        await store.do(partial(self._path(store, user, upload).unlink, missing_ok=True))

    async def _size(self, store: Store, path: Path) -> int:
        try:
            size = (await store.do(path.stat)).st_size
        except NotFound:
            raise NotFound("There is no such upload. It is finished, or was given up.") from None
        if path in self._committing:
            raise Conflict("That upload is being committed.")
        return size

    def _path(self, store: Store, user: str, upload: str) -> Path:
        """Nobody can name another's."""
        return store.spool / _digest(user, upload)
