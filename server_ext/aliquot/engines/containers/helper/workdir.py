"""A member's copy of the working folder, and what the member has changed in it."""

import json
import os
import shutil
import tarfile
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from aliquot.engines.protocol import EngineError, Stamp
from aliquot.engines.stamps import impress, stamp_of, stamps_in
from aliquot.model.files import DELETED, REPLACES, is_inside, is_same, other_version
from aliquot.storage.ownership import remove_tree

_Sent = dict[str, Stamp]


class Workdir:
    def __init__(self, root: Path, record: Path) -> None:
        """`record` lists the files as they were sent."""
        self.root, self._record = root, record
        self.draft = record.with_name("arriving")

    def path(self, name: str) -> Path:
        """The member could make a link that leads to someone else's folder in our view."""
        path = (self.root / name).resolve()
        if not path.is_relative_to(self.root.resolve()):
            raise EngineError(f"{name!r} is not inside the member's working folder.")
        return path

    def changes(self) -> dict[str, Stamp]:
        sent = self._sent()
        return {name: now for name, now in stamps_in(self.root).items() if now != sent.get(name)}

    def take_all_as_sent(self) -> None:
        self._note(stamps_in(self.root))

    def restore(self, name: str, stamp: Stamp) -> None:
        """Put the draft in place, as an earlier attempt left it. No member has started yet."""
        path = self.root
        for part in PurePosixPath(name).parts:
            if path.is_symlink() or path.is_file():
                path.unlink()
            path.mkdir(exist_ok=True)
            path /= part
        if _is_folder(path):
            remove_tree(path)
        impress(self.draft, stamp)
        self.draft.replace(path)

    def apply(self, bundle: IO[bytes]) -> None:
        """An entry that fails does not keep back the others."""
        sent, errors = self._sent(), []
        try:
            with tarfile.open(fileobj=bundle, mode="r|") as archive:
                for entry in archive:
                    try:
                        self._apply(archive, entry, sent)
                    except (OSError, EngineError) as error:
                        errors.append(error)
        except tarfile.TarError as error:
            raise EngineError(f"The copy of the working folder is damaged: {error}.") from None
        finally:
            self.draft.unlink(missing_ok=True)
            self._note(sent)
        if errors:
            raise errors[0]

    def _apply(self, archive: tarfile.TarFile, entry: tarfile.TarInfo, sent: _Sent) -> None:
        name = entry.name
        if not is_inside(name):
            raise EngineError(f"{name!r} is not inside the working folder.")
        if entry.type == DELETED:
            return self._delete(name, sent)
        path = self._entry(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if entry.isdir():
            if not _is_folder(path):
                self._clear(name, sent)
            return path.mkdir(exist_ok=True)

        self.draft.unlink(missing_ok=True)
        with self.draft.open("xb") as file:
            if content := entry.isfile() and archive.extractfile(entry):
                shutil.copyfileobj(content, file)
        link = entry.linkname if entry.issym() else None
        impress(self.draft, Stamp(entry.size, int(entry.mtime * 1e9), entry.mode, link))
        present = stamp_of(path)
        if present and is_same(self.draft, path):  # The member may have it open.
            if present != sent.get(name):
                return None
            if link is None:
                shutil.copymode(self.draft, path)
        else:
            is_known = present and (
                present == sent.get(name)
                or str(present.modified) == entry.pax_headers.get(REPLACES)
            )
            if not is_known:
                self._clear(name, sent)
            self.draft.replace(path)
        if stamp := stamp_of(path):
            sent[name] = stamp
        return None

    def _entry(self, name: str) -> Path:
        """Itself, and not what it may point to."""
        return self.path(str(PurePosixPath(name).parent)) / PurePosixPath(name).name

    def _delete(self, name: str, sent: _Sent) -> None:
        """Unless the member has changed it, or has files in it."""
        with suppress(OSError, EngineError):
            path = self._entry(name)
            if _is_folder(path):
                path.rmdir()
            elif (stamp := sent.pop(name, None)) and stamp == stamp_of(path):
                path.unlink()

    def _clear(self, name: str, sent: _Sent) -> None:
        """Make way at a path. What the member has written there gets another name."""
        path = self._entry(name)
        for inner in sorted(path.rglob("*"), reverse=True) if _is_folder(path) else ():
            self._delete(f"{name}/{inner.relative_to(path)}", sent)
        self._delete(name, sent)
        if os.path.lexists(path):
            path.rename(other_version(path, "member"))

    def _sent(self) -> _Sent:
        try:
            return {name: Stamp(*s) for name, s in json.loads(self._record.read_text()).items()}
        except FileNotFoundError:
            return {}

    def _note(self, sent: _Sent) -> None:
        draft = self._record.with_suffix(".new")
        draft.write_text(json.dumps(sent))
        draft.replace(self._record)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
