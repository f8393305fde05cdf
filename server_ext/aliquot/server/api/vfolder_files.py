"""The routes for the files of vfolders. Their docstrings are the API's documentation."""

import json
from collections.abc import AsyncGenerator, Iterator
from itertools import islice
from urllib.parse import quote

from aliquot.control.access import Access
from aliquot.control.vfolders import catalogue
from aliquot.control.vfolders.files import content_of, each_of, spooled
from aliquot.control.vfolders.stores import Store
from aliquot.control.vfolders.uploads import entry_for
from aliquot.model import vfolder_requests as requests
from aliquot.model.errors import AliquotError
from aliquot.model.vfolder_views import FileView, UploadView
from aliquot.model.vfolders import Vfolder
from aliquot.server.api.routing import Call, Download, route
from aliquot.server.replies import error_body
from aliquot.storage.tree import Entry, Reader, Tree, changed
from aliquot.storage.views import file_view

_LINES_AT_ONCE = 500


def _to_read(call: Call, vfolder: Vfolder) -> Store:
    return call.controller.vfolders.stores.of(vfolder)


def _to_write(call: Call, vfolder: Vfolder, *paths: str) -> Store:
    for path in paths:
        catalogue.require_writing(call.principal, vfolder, path)
    return call.controller.vfolders.stores.of(vfolder, call.principal.name)


@route("GET", "vfolders/{vfolder}/entry", Access.READER)
async def entry(call: Call, vfolder: Vfolder, query: requests.EntryQuery) -> FileView:
    """Describe a file, a folder or a link."""

    def look(tree: Tree) -> Entry:
        return tree.resolve(query.path) if query.follow else tree.stat(query.path)

    return file_view(await _to_read(call, vfolder).run(look))


@route("GET", "vfolders/{vfolder}/files", Access.READER)
async def files(call: Call, vfolder: Vfolder, query: requests.ListQuery) -> Download:
    """List a folder, in no order.

    Each line is a `FileView` as JSON. If the listing fails part-way, the last is an error.
    """
    store = _to_read(call, vfolder)

    def batches() -> Iterator[bytes]:
        found = store.tree().look_into(query.path, recursive=query.recursive)
        lines = (f"{json.dumps(dict(file_view(each)))}\n" for each in found)
        while batch := "".join(islice(lines, _LINES_AT_ONCE)):
            yield batch.encode()

    async def pieces() -> AsyncGenerator[bytes, None]:
        has_begun = False
        try:
            async for batch in each_of(store, batches()):
                has_begun = True
                yield batch
        except AliquotError as error:
            if not has_begun:
                raise
            yield f"{json.dumps(error_body(error))}\n".encode()

    return Download(pieces(), {"Content-Type": "application/x-ndjson"})


@route("GET", "vfolders/{vfolder}/content", Access.READER)
async def read_file(call: Call, vfolder: Vfolder, query: requests.ReadQuery) -> Download:
    """Read a file, or a part of it. It comes as an attachment, which no browser shows as a page."""

    def opened(tree: Tree) -> Reader:
        reader = tree.open_known(tree.resolve(query.path))
        if query.version not in (None, reader.entry.version):
            reader.close()
            raise changed(query.path)
        return reader

    reader = await (store := _to_read(call, vfolder)).run(opened)
    end = reader.entry.size if query.end is None else min(query.end, reader.entry.size)
    name = quote(query.path.rpartition("/")[2], safe="", errors="replace")
    headers = {
        "Content-Type": "application/octet-stream",
        "Content-Length": str(max(0, end - query.start)),
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}",
    }
    return Download(content_of(store, reader, query.start, end), headers)


@route("POST", "vfolders/{vfolder}/content", Access.WRITER)
async def write_file(
    call: Call, vfolder: Vfolder, query: requests.WriteQuery, content: bytes
) -> FileView:
    """Write a file of up to 8 MiB, whole or not at all. The folders above it are made."""

    async def pieces() -> AsyncGenerator[bytes, None]:
        yield content

    store, like = _to_write(call, vfolder, query.path), entry_for(query, len(content))
    async with spooled(store, pieces()) as file:
        writing = call.controller.vfolders.files.write
        return file_view(await writing(store, file, like, exclusive=query.exclusive))


@route("POST", "vfolders/{vfolder}/uploads", Access.WRITER)
async def begin_upload(call: Call, vfolder: Vfolder, body: requests.UploadRequest) -> UploadView:
    """Begin or resume a larger file. One that nobody goes on with is removed after a week."""
    store = _to_write(call, vfolder, body.path)
    return await call.controller.vfolders.uploads.begin(store, call.principal.name, body)


@route("POST", "vfolders/{vfolder}/uploads/{upload}", Access.WRITER)
async def add_to_upload(
    call: Call, vfolder: Vfolder, upload: str, query: requests.PieceQuery, content: bytes
) -> UploadView:
    """Send up to 8 MiB of it."""
    store, user = _to_write(call, vfolder), call.principal.name
    return await call.controller.vfolders.uploads.add(store, user, upload, query.offset, content)


@route("POST", "vfolders/{vfolder}/uploads/{upload}/commit", Access.WRITER)
async def commit_upload(
    call: Call, vfolder: Vfolder, upload: str, body: requests.CommitRequest
) -> FileView:
    """Put it in its place. Until then, the file that was there stays."""
    store, user = _to_write(call, vfolder, body.path), call.principal.name
    return file_view(await call.controller.vfolders.uploads.commit(store, user, upload, body))


@route("POST", "vfolders/{vfolder}/uploads/{upload}/discard", Access.WRITER, status=204)
async def discard_upload(call: Call, vfolder: Vfolder, upload: str) -> None:
    """Give it up."""
    store = _to_write(call, vfolder)
    await call.controller.vfolders.uploads.discard(store, call.principal.name, upload)


@route("POST", "vfolders/{vfolder}/folders", Access.WRITER, status=204)
async def make_folder(call: Call, vfolder: Vfolder, body: requests.PathQuery) -> None:
    """Make a folder, and those above it. It may exist."""
    await _to_write(call, vfolder, body.path).finish(lambda tree: tree.make_folder(body.path))


@route("POST", "vfolders/{vfolder}/links", Access.WRITER)
async def make_link(call: Call, vfolder: Vfolder, body: requests.LinkRequest) -> FileView:
    """Make a symbolic link. The API follows only those that stay inside the vfolder."""
    store, changing = _to_write(call, vfolder, body.path), call.controller.vfolders.files
    async with changing.turn(store, body.path) as before:
        return file_view(await changing.put_link(store, body.path, body.target, before))


@route("POST", "vfolders/{vfolder}/delete", Access.WRITER, status=204)
async def delete_file(call: Call, vfolder: Vfolder, body: requests.DeleteRequest) -> None:
    """Remove a file, a link or a folder, for good."""
    store = _to_write(call, vfolder, body.path)
    await call.controller.vfolders.files.delete(store, body.path, recursive=body.recursive)


@route("POST", "vfolders/{vfolder}/move", Access.WRITER, status=204)
async def move_file(call: Call, vfolder: Vfolder, body: requests.MoveRequest) -> None:
    """Rename a file, a link or a folder."""
    store = _to_write(call, vfolder, body.path, body.target)
    await call.controller.vfolders.files.move(store, body.path, body.target, replace=body.replace)


@route("POST", "vfolders/{vfolder}/copy", Access.WRITER, status=204)
async def copy_file(call: Call, vfolder: Vfolder, body: requests.CopyRequest) -> None:
    """Copy a file or a folder to here, without sending it through the caller."""
    parts, caller, source = call.controller.vfolders, call.principal, vfolder
    if body.source:
        catalogue.require(
            caller, Access.READER, source := parts.catalogue.find(caller, body.source)
        )
        if catalogue.is_intruding(caller, source):
            call.controller.audit.record(caller, "copy_file", source.full_name, owner=source.owner)
    store = _to_write(call, vfolder, body.target)
    await parts.files.copy(_to_read(call, source), body.path, store, body.target)
