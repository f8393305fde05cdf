"""A prefix of an S3 bucket.

s3fs makes the connection from fsspec's options. The requests are S3's own, since s3fs reads names
as patterns, and caches listings.
"""

import asyncio
import errno
import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from botocore.parsers import ResponseParserError
from botocore.utils import parse_timestamp
from fsspec.asyn import sync
from s3fs import S3FileSystem

from aliquot.model.files import is_inside
from aliquot.storage.flat import LINK_SUFFIX, FlatTree
from aliquot.storage.parallel import in_parallel
from aliquot.storage.s3_listing import pages_below
from aliquot.storage.s3_reading import QuickReader
from aliquot.storage.tree import (
    Entry,
    Kind,
    changed,
    failure,
    parent_of,
    unreachable,
)

_PART = 8 << 20
_MOST_PARTS = 10_000
_PARTS_AT_ONCE = 2
_NEAR_NAMES = 20
# A store that is down should be reported in seconds. Those who can wait try again themselves.
_PATIENCE = {"retries": {"max_attempts": 2, "mode": "standard"}, "read_timeout": 60}
_ERRORS = {
    "NoSuchKey": errno.ENOENT,
    "KeyTooLongError": errno.ENAMETOOLONG,
    "XMinioInvalidObjectName": errno.EINVAL,
    "XMinioStorageFull": errno.ENOSPC,
    "XMinioAdminBucketQuotaExceeded": errno.EDQUOT,
    "QuotaExceeded": errno.EDQUOT,
}


@contextmanager
def _about(path: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        answer = getattr(error.__cause__ or error, "response", None)
        said = answer.get("Error", {}) if isinstance(answer, dict) else {}
        code, text = said.get("Code"), str(said.get("Message") or error or repr(error)).rstrip(".")
        if isinstance(error.__cause__ or error, ResponseParserError):
            # Its text has the answer, which may be from a service that only the controller reaches.
            raise unreachable("it does not answer as S3 does") from None
        if code == "PreconditionFailed":
            raise changed(path) from None
        if code in _ERRORS:
            raise failure(_ERRORS[code], path, None if code == "NoSuchKey" else text) from None
        if isinstance(error, PermissionError):
            raise failure(errno.EACCES, path, f"The store refuses: {text}") from None
        raise unreachable(re.sub(r'[: ]*"?https?://\S*', "", text)) from None


def _parse_time(text: str) -> datetime:
    """botocore's own way is most of what a listing costs."""
    with suppress(ValueError, TypeError):
        if (when := datetime.fromisoformat(text)).tzinfo:
            return when
    return datetime.fromtimestamp(parse_timestamp(text).timestamp(), UTC)


class _Connection(S3FileSystem):  # type: ignore[misc]
    async def set_session(self, *arguments: Any, **options: Any) -> Any:
        client = await super().set_session(*arguments, **options)
        parsers = self.session.get_component("response_parser_factory")
        parsers.set_parser_defaults(timestamp_parser=_parse_time)
        return client

    @staticmethod
    def close_session(loop: asyncio.AbstractEventLoop, s3: Any) -> None:
        """If the garbage is collected in another event loop, s3fs tries to close it on that one."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            S3FileSystem.close_session(loop, s3)
        else:
            asyncio.run_coroutine_threadsafe(s3.__aexit__(None, None, None), loop)


class S3Tree(FlatTree):
    def __init__(self, root: str, options: Mapping[str, Any], spool: Path | None) -> None:
        super().__init__(root, spool)
        self._bucket = self._root.partition("/")[0]
        settings = _PATIENCE | dict(options.get("config_kwargs", {}))
        self._fs = _Connection(**{**options, "config_kwargs": settings}, skip_instance_cache=True)
        self._fs.retries = 2
        self._quick = QuickReader(self._fs, self._bucket, options)

    def trust_server(self) -> None:
        self._quick.is_allowed = True

    def list(self, path: str) -> Iterator[Entry]:
        found = self._in_folder(path, self._listed(self._prefix(path), Delimiter="/"))
        return (self._shown(entry) for entry in found if entry.path != path)

    def _in_folder(self, path: str, found: Iterator[Entry]) -> Iterator[Entry]:
        """Whatever has keys below it is a folder."""
        if first := next(found, None):
            return chain([first], found)
        self._check_folder(path)
        return found

    def walk(self, path: str) -> Iterator[Entry]:
        pages = pages_below(self._prefix(path), partial(self._call, "list_objects_v2", ""))
        seen = {path}
        for entry in self._in_folder(path, chain.from_iterable(map(self._entries, pages))):
            missing, above = [], entry.path if entry.kind is Kind.FOLDER else parent_of(entry.path)
            while above not in seen:
                missing.append(above)
                above = parent_of(above)
            seen.update(missing)
            yield from (Entry(each, Kind.FOLDER) for each in reversed(missing))
            if entry.kind is Kind.FILE:
                yield self._shown(entry)

    def remove_all(self, path: str) -> None:
        if self.stat(path).kind is not Kind.FOLDER:
            return self.remove(path)
        self._keep_parent(path)
        keys = (
            item["Key"]
            for page in self._pages(self._prefix(path))
            for item in page.get("Contents", ())
        )
        return in_parallel(lambda key: self._call("delete_object", path, Key=key), keys)

    def _look(self, path: str) -> Entry | None:
        """In one request: a file, a link and a folder all sort just after their name."""
        key, found = self._key(path), dict[str, Entry]()
        for page in self._pages(key, Delimiter="/", MaxKeys=_NEAR_NAMES):
            found |= {entry.path: entry for entry in self._entries(page)}
            if any(name > f"{path}/" for name in found):
                break
        return found.get(path) or found.get(path + LINK_SUFFIX)

    def _below(self, path: str) -> Iterator[Entry]:
        entries = self._listed(self._prefix(path), Delimiter="/")
        return (entry for entry in entries if entry.path != path)

    def _fetch(self, entry: Entry, start: int, count: int) -> bytes:
        if (data := self._quick.read(self._key(entry.path), entry.version, start, count)) is None:
            data = self._fetch_as_usual(entry, start, count)
            self._quick.note_needless_failure()
        return data

    def _fetch_as_usual(self, entry: Entry, start: int, count: int) -> bytes:
        part = {"Range": f"bytes={start}-{start + count - 1}", "IfMatch": f'"{entry.version}"'}
        body = self._call("get_object", entry.path, Key=self._key(entry.path), **part)["Body"]
        with _about(entry.path):
            return bytes(sync(self._fs.loop, body.read))

    def _upload(self, path: str, file: Path) -> Entry:
        key = self._key(path)
        with file.open("rb") as opened:
            if (size := os.fstat(opened.fileno()).st_size) <= _PART:
                answer = self._call("put_object", path, Key=key, Body=opened.read())
            else:
                answer = self._upload_parts(path, key, opened.fileno(), size)
        return Entry(path, Kind.FILE, size, time.time_ns(), answer["ETag"].strip('"'))

    def _upload_parts(self, path: str, key: str, file: int, size: int) -> Any:
        step, parts = max(_PART, math.ceil(size / _MOST_PARTS)), []
        upload = {"Key": key}
        upload["UploadId"] = self._call("create_multipart_upload", path, **upload)["UploadId"]

        def send(start: int) -> None:
            number, data = start // step + 1, os.pread(file, step, start)
            answer = self._call("upload_part", path, PartNumber=number, Body=data, **upload)
            parts.append({"PartNumber": number, "ETag": answer["ETag"]})

        try:
            in_parallel(send, range(0, size, step), _PARTS_AT_ONCE)
            whole = {"Parts": sorted(parts, key=lambda part: part["PartNumber"])}
            return self._call("complete_multipart_upload", path, MultipartUpload=whole, **upload)
        except OSError:
            with suppress(OSError):
                self._call("abort_multipart_upload", path, **upload)
            raise

    def _mark_folder(self, path: str) -> None:
        if prefix := self._prefix(path):
            self._call("put_object", path, Key=prefix, Body=b"")

    def _delete(self, entry: Entry) -> None:
        key = self._prefix(entry.path) if entry.kind is Kind.FOLDER else self._key(entry.path)
        self._call("delete_object", entry.path, Key=key)

    def _key(self, path: str) -> str:
        return self._full(path).partition("/")[2]

    def _prefix(self, path: str) -> str:
        return f"{key}/" if (key := self._key(path)) else ""

    def _call(self, method: str, path: str, **arguments: Any) -> Any:
        with _about(path):
            return self._fs.call_s3(method, self._fs.req_kw, Bucket=self._bucket, **arguments)

    def _pages(self, prefix: str, **more: Any) -> Iterator[Any]:
        while True:
            yield (page := self._call("list_objects_v2", "", Prefix=prefix, **more))
            if not page.get("IsTruncated"):
                return
            more["ContinuationToken"] = page["NextContinuationToken"]

    def _listed(self, prefix: str, **more: Any) -> Iterator[Entry]:
        return (entry for page in self._pages(prefix, **more) for entry in self._entries(page))

    def _entries(self, page: Any) -> Iterator[Entry]:
        """Others may have stored keys such as `a/../b`, which are no paths."""
        start = len(self._prefix(""))
        for item in (*page.get("CommonPrefixes", ()), *page.get("Contents", ())):
            name = (item.get("Key") or item["Prefix"])[start:]
            if not is_inside(path := name.removesuffix("/")):
                continue
            if path != name:
                yield Entry(path, Kind.FOLDER)
            else:
                modified = int(item["LastModified"].timestamp() * 1000) * 10**6
                tag = item["ETag"].strip('"')
                yield Entry(path, Kind.FILE, item["Size"], modified, tag, is_tagged=True)
