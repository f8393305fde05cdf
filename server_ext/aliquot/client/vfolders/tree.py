"""A vfolder's files through the API, with the caller's own permissions."""

import json
import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx

from aliquot.client.background_loop import iterate, run
from aliquot.client.connection import Connection, target_of
from aliquot.client.vfolders.api import ask, route_of
from aliquot.model import vfolder_requests as requests
from aliquot.model.errors import AliquotError, Conflict
from aliquot.model.quantities import format_size
from aliquot.model.validation import Input, validated
from aliquot.model.vfolder_views import FileView, UploadView, VfolderView
from aliquot.storage.errors import as_os_error
from aliquot.storage.tree import PIECE, Draft, Entry, Reader, Tree
from aliquot.storage.views import entry_of

notices = logging.getLogger("aliquot.notices")


@contextmanager
def as_os_errors() -> Iterator[None]:
    try:
        yield
    except AliquotError as error:
        raise as_os_error(error) from None


def _entry(data: Any) -> Entry:
    return entry_of(FileView.model_validate(data))


class ApiTree(Tree):
    def __init__(self, connection: Connection, reference: str) -> None:
        self._connection, self.reference = connection, reference

    def about(self) -> VfolderView:
        return VfolderView.model_validate(self.ask("GET", "").json())

    def address(self) -> str:
        return f"vfolder:{self.about().id}"

    def stat(self, path: str) -> Entry:
        return _entry(self.ask("GET", "entry", path=path, follow=False).json())

    def resolve(self, path: str) -> Entry:
        return _entry(self.ask("GET", "entry", path=path).json())

    def list(self, path: str) -> Iterator[Entry]:
        return self._listed(path, recursive=False)

    def walk(self, path: str) -> Iterator[Entry]:
        return self._listed(path, recursive=True)

    def look_into(self, path: str, *, recursive: bool) -> Iterator[Entry]:
        return self._listed(path, recursive)

    def content(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        return self.ask("GET", "content", path=path, start=start, end=end).content

    def _read(self, file: Entry) -> Reader:
        def fetch(start: int, count: int) -> bytes:
            part = {"start": start, "end": start + count, "version": file.version}
            return self.ask("GET", "content", None, path=file.path, **part).content

        return Reader(file, fetch)

    def draft(self, path: str, like: Entry | None = None, *, exclusive: bool = False) -> Draft:
        return _Upload(self, path, like, exclusive)

    def make_folder(self, path: str) -> None:
        self.post("folders", requests.PathQuery, path=path)

    def make_link(self, path: str, target: str) -> Entry:
        return _entry(self.post("links", requests.LinkRequest, path=path, target=target).json())

    def remove(self, path: str) -> None:
        self.post("delete", requests.DeleteRequest, path=path)

    def remove_all(self, path: str) -> None:
        self.post("delete", requests.DeleteRequest, path=path, recursive=True)

    def move(self, path: str, target: str) -> None:
        self.post("move", requests.MoveRequest, path=path, target=target, replace=True)

    def copy_from(self, source: "ApiTree", path: str, target: str) -> None:
        """On the controller."""
        self.post("copy", requests.CopyRequest, source=source.reference, path=path, target=target)

    def post(self, action: str, model: type[Input], /, **fields: object) -> httpx.Response:
        with as_os_errors():
            return self.ask("POST", action, validated(model, fields))

    def ask(
        self, method: str, action: str, body: Input | bytes | None = None, **query: object
    ) -> httpx.Response:
        with as_os_errors():
            route = route_of(self.reference, action)
            return run(ask(self._connection, method, route, body, **query))

    def _listed(self, path: str, recursive: bool) -> Iterator[Entry]:
        async def batches() -> AsyncGenerator[bytes, None]:
            query, rest = {"path": path, "recursive": recursive}, b""
            target = target_of(route_of(self.reference, "files"), query)
            async with self._connection.stream("GET", target) as (reply, pieces):
                if not reply.is_success:
                    self._connection.checked(reply, b"".join([each async for each in pieces]))
                async for piece in pieces:
                    lines, _, rest = (rest + piece).rpartition(b"\n")
                    yield lines

        with as_os_errors():
            for line in (line for batch in iterate(batches()) for line in batch.splitlines()):
                if error := (data := json.loads(line)).get("error"):
                    raise Conflict(error["message"], error["code"])
                yield _entry(data)


class _Upload(Draft):
    """A small file goes in one request. A copy of a large one resumes, if that is unchanged."""

    def __init__(self, tree: ApiTree, path: str, like: Entry | None, exclusive: bool) -> None:
        self._tree, self._unsent = tree, bytearray()
        self._file: dict[str, Any] = {"path": path, "exclusive": exclusive}
        self._route: str | None = None
        self._offset, self._is_kept = 0, False
        if like:
            self._file |= {"mode": like.mode, "modified": max(0, like.modified) or None}
        if like and like.size > PIECE:
            self._begin(size=like.size, key=like.version)
            self.resumed_at, self._is_kept = self._offset, True
            if self.resumed_at:
                notices.info("Resuming %r after %s.", path, format_size(self.resumed_at))

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), PIECE):
            self._unsent += data[start : start + PIECE]
            if len(self._unsent) > PIECE:
                self._send()

    def commit(self) -> Entry:
        with self:
            if self._route is None:
                reply = self._tree.ask("POST", "content", bytes(self._unsent), **self._file)
            else:
                self._send()
                route, size = f"{self._route}/commit", self._offset
                reply = self._tree.post(route, requests.CommitRequest, size=size, **self._file)
            self._is_kept = True
            return _entry(reply.json())

    def discard(self) -> None:
        if self._route and not self._is_kept:
            self._is_kept = True
            with suppress(OSError):
                self._tree.ask("POST", f"{self._route}/discard")

    def _begin(self, **facts: object) -> None:
        reply = self._tree.post("uploads", requests.UploadRequest, path=self._file["path"], **facts)
        upload = UploadView.model_validate(reply.json())
        self._route, self._offset = f"uploads/{upload.id}", upload.offset

    def _send(self) -> None:
        if self._route is None:
            self._begin()
        piece = bytes(self._unsent[:PIECE])
        self._tree.ask("POST", str(self._route), piece, offset=self._offset)
        del self._unsent[: len(piece)]
        self._offset += len(piece)
