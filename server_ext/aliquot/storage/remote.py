"""What trees on other machines have in common."""

import copy
import errno
import tempfile
from abc import abstractmethod
from pathlib import Path
from typing import Self

from aliquot.storage.tree import Draft, Entry, Tree, failure, parts_of


class RemoteTree(Tree):
    """A draft is a local file until it is whole. Making one contacts nobody."""

    server = ""
    """What its URL has before the root."""

    def __init__(self, root: str, spool: Path | None) -> None:
        """`spool` is the folder for drafts, if not the system's."""
        self._root, self._spool = root.rstrip("/"), spool

    def below(self, path: str) -> Self:
        """A folder of it, over the same connections."""
        inner = copy.copy(self)
        inner._root = self._full(path)
        return inner

    def trust_server(self) -> None:
        """An administrator has chosen it."""

    def address(self) -> str:
        return f"{self.server}/{self._root.lstrip('/')}".rstrip("/")

    def draft(self, path: str, like: Entry | None = None, *, exclusive: bool = False) -> Draft:
        parts_of(path)
        return _SpooledDraft(self, path, like, exclusive, self._spool)

    @abstractmethod
    def put(self, path: str, file: Path, like: Entry | None = None) -> Entry: ...

    def _full(self, path: str) -> str:
        try:
            path.encode()
        except UnicodeEncodeError:
            raise failure(errno.EINVAL, path, "This store takes only names in UTF-8") from None
        return "/".join([self._root, *parts_of(path)])


class _SpooledDraft(Draft):
    def __init__(
        self, tree: Tree, path: str, like: Entry | None, exclusive: bool, spool: Path | None
    ) -> None:
        self._tree, self._path, self._like, self._exclusive = tree, path, like, exclusive
        self._file = tempfile.NamedTemporaryFile(dir=spool)  # noqa: SIM115

    def write(self, data: bytes) -> None:
        self._file.write(data)

    def commit(self) -> Entry:
        with self:
            self._file.flush()
            if self._exclusive and self._tree.find(self._path):
                raise failure(errno.EEXIST, self._path)
            return self._tree.put(self._path, Path(self._file.name), self._like)

    def discard(self) -> None:
        self._file.close()
