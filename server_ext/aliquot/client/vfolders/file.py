"""An open file of `vfolder://`."""

import errno
import io
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fsspec.spec import AbstractBufferedFile

from aliquot.client.vfolders.places import Place
from aliquot.storage.tree import PIECE, Draft, Reader, failure


class VfolderFile(AbstractBufferedFile):  # type: ignore[misc]
    """Reads see one version. Writes appear whole when it is closed, or not at all."""

    DEFAULT_BLOCK_SIZE = PIECE

    _reader: Reader | None = None
    _draft: Draft | None = None
    _is_overtaken: Callable[[], bool] = bool

    def __init__(self, fs: Any, path: str, place: Place, mode: str, **options: Any) -> None:
        if mode == "rb":
            self._reader = place.tree.open_known(place.followed()[1])
            options["size"] = self._reader.entry.size
        super().__init__(fs, path, mode, **options)
        if mode != "rb":
            try:
                self._begin(place)
            except BaseException:
                self.discard()
                raise

    def _begin(self, place: Place) -> None:
        tree = place.to_write()
        if self.mode == "xb" and tree.find(place.path):
            raise failure(errno.EEXIST, self.path)
        self._draft = tree.draft(place.path, exclusive=self.mode == "xb")
        if self.mode == "ab":  # That rewrites it, which must not undo what another has added.
            before = tree.find(place.path)
            self._is_overtaken = lambda: tree.find(place.path) != before
        if self.mode == "ab" and before:
            with tree.open_known(before) as reader:
                for piece in reader.pieces():
                    self._draft.write(piece)
                self.loc = reader.entry.size

    def _fetch_range(self, start: int, end: int) -> bytes:
        assert self._reader is not None
        return self._reader.read(start, end)

    def _upload_chunk(self, final: bool = False) -> bool:
        assert self._draft is not None
        try:
            self._draft.write(self.buffer.getvalue())
            if final and self.autocommit:
                self.commit()
        except BaseException:
            self.discard()  # Or closing would commit what has a gap.
            raise
        return True

    def commit(self) -> None:
        if self._draft:
            draft, self._draft = self._draft, None
            with draft:
                if self._is_overtaken():
                    raise failure(errno.ESTALE, self.path, "Someone else has written it meanwhile")
                draft.commit()

    def discard(self) -> None:
        """Close it, and keep what was there."""
        self.closed = True
        if self._draft:
            draft, self._draft = self._draft, None
            draft.discard()

    def close(self) -> None:
        super().close()
        if self._reader and self.closed:
            self._reader.close()

    def __exit__(self, kind: type[BaseException] | None, *_exception: object) -> None:
        self.discard() if kind and self._draft else self.close()

    def __del__(self) -> None:
        if not sys.is_finalizing():  # By then, the thread that would send it has stopped.
            self.close()
        elif self._draft and not self.closed:
            with suppress(Exception):
                print(
                    f"aliquot: {self.path!r} was never closed, so is not written.", file=sys.stderr
                )


class Compressing(io.BufferedIOBase):
    """A compressor does not close the file below it, and closing is what stores that."""

    def __init__(self, compressor: Any, file: VfolderFile) -> None:
        self._compressor, self._file = compressor, file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._compressor.write(data)
        return memoryview(data).nbytes

    def discard(self) -> None:
        self._file.discard()
        with suppress(ValueError):
            self._compressor.close()
        super().close()

    def close(self) -> None:
        if not self.closed:
            super().close()
            with self._file:
                self._compressor.close()

    def __exit__(self, *exception: Any) -> None:
        self.discard() if exception[0] else self.close()


class VfolderText(io.TextIOWrapper):
    def __exit__(self, *exception: Any) -> None:
        if exception[0] and isinstance(self.buffer, VfolderFile | Compressing):
            self.buffer.discard()
        self.close()
