"""Keeping a folder here in step with a session's copies of it. No version of a file is lost."""

import asyncio
import os
import secrets
import stat
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from aliquot.client import bundles
from aliquot.client.api import Api, FileHeader
from aliquot.client.own_folder import OwnFolder
from aliquot.model.errors import InvalidInput, TooLarge
from aliquot.model.files import NEVER_COPIED, is_inside, is_same, other_version
from aliquot.model.quantities import format_size
from aliquot.model.views import SessionView

_Version = tuple[int, int, int]


def _version(found: os.stat_result) -> _Version:
    return (
        (0, 0, 0)
        if stat.S_ISDIR(found.st_mode)
        else (found.st_size, found.st_mtime_ns, found.st_ino)
    )


@dataclass
class Arrivals:
    files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """On whatever did not simply take its own name."""
    errors: list[OSError] = field(default_factory=list)


class WorkingCopy:
    def __init__(
        self, api: Api, session: SessionView, root: Path, since: float | None = None
    ) -> None:
        """What has changed here after `since` is newer than what the session was sent."""
        self._api, self._session, self._root = api, session, root
        self._since = session.created_at.timestamp() if since is None else since
        self._own = OwnFolder(root, session.id)
        earlier = self._own.recall()
        self._fetched: dict[str, dict[str, int]] = defaultdict(dict)
        """By member and path: the time of the version that we have."""
        for host, times in earlier.get("fetched", {}).items():
            self._fetched[host] = {
                name: at for name, at in times.items() if not self._is_gone(name)
            }
        self._agreed: dict[str, _Version] = {
            name: tuple(version) for name, version in earlier.get("agreed", {}).items()
        }
        """What is here, of the files that are the same there."""
        self._refused: dict[str, _Version] = {}
        self._writers: dict[str, str] = {}
        self._diverted: dict[tuple[Path, str], Path] = {}
        self.last_sent: list[str] = []
        """The files that the last `send_edits` sent or removed."""
        self._has_listed = False
        self._turn = asyncio.Lock()

    @property
    def has_fetched(self) -> bool:
        return any(self._fetched.values())

    def forget(self) -> None:
        """For when the session has ended, and all is fetched."""
        self._own.forget()

    async def fetch(
        self, hosts: Iterable[str] = (), path: str = "", attempt: int | None = None
    ) -> Arrivals:
        """By default from every member."""
        arrivals = Arrivals()
        try:
            for host in hosts or self._session.requested.hosts:
                await self._fetch(host, path, attempt, arrivals)
        except OSError as error:
            arrivals.errors.append(error)
        finally:
            if arrivals.files and not self._session.state.ended:
                self._remember()
        for failure in arrivals.errors[:1]:
            raise InvalidInput(
                f"Cannot write {failure.filename2 or failure.filename or self._root}: "
                f"{failure.strerror}. The session keeps its outputs: "
                f"`aliquot cp {self._session.id}: FOLDER` fetches them."
            )
        if self._session.state.ended:
            self.forget()
        return arrivals

    def _remember(self) -> None:
        self._own.remember({"fetched": self._fetched, "agreed": self._agreed})

    async def _fetch(self, host: str, path: str, attempt: int | None, arrivals: Arrivals) -> None:
        draft = self._root / f"{bundles.DRAFT}{secrets.token_hex(4)}"
        files = self._api.outputs(self._session.id, host, attempt, path, self._fetched[host])
        async with aclosing(files):
            async for header, chunks in files:
                self._root.mkdir(parents=True, exist_ok=True)
                try:
                    with draft.open("xb") as file:
                        async for chunk in chunks:
                            await asyncio.to_thread(file.write, chunk)
                    await self._take(draft, host, header, arrivals)
                finally:
                    draft.unlink(missing_ok=True)

    async def _take(self, draft: Path, host: str, header: FileHeader, arrivals: Arrivals) -> None:
        """One that cannot be put in place does not keep back the others."""
        async with self._turn:
            try:
                if is_inside(header.path) and NEVER_COPIED.isdisjoint(header.path.split("/")):
                    await asyncio.to_thread(self._settle, draft, host, header, arrivals)
                self._fetched[host][header.path] = header.modified
            except OSError as error:
                arrivals.errors.append(error)

    def _settle(self, draft: Path, host: str, header: FileHeader, arrivals: Arrivals) -> None:
        name, target = header.path, self._root / header.path
        for parent in map(str, reversed(PurePosixPath(name).parents[:-1])):
            if not (self._is_gone(parent) or (self._root / parent).is_dir()):
                self._set_aside(parent, arrivals)
        if not self._shape(draft, target, header):
            arrivals.notes.append(f"{name} is a link out of the folder, to {header.link}: skipped.")
            return
        writer = self._writers.setdefault(name, host)
        if not is_same(draft, target):
            if writer != host or self._is_newer_here(name):
                target = self._beside(target, host if writer != host else self._session.id)
                cause = f"{writer} wrote it too" if writer != host else "it has changed here too"
                arrivals.notes.append(f"{host}'s {name} is saved as {target.name}, since {cause}.")
            elif not (self._is_gone(name) or name in self._agreed or name in self._sent):
                self._set_aside(name, arrivals)
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(target)
            arrivals.files.append(target)
        self._agreed[str(target.relative_to(self._root))] = _version(target.lstat())

    def _beside(self, target: Path, tag: str) -> Path:
        """The same name each time, for a file that goes on changing there."""
        earlier = self._diverted.get((target, tag))
        if earlier is None or self._is_newer_here(str(earlier.relative_to(self._root))):
            self._diverted[target, tag] = other_version(target, tag)
        return self._diverted[target, tag]

    def _shape(self, draft: Path, target: Path, header: FileHeader) -> bool:
        """Not into a link that leads outside, through which a later output would be written."""
        if header.link is None:
            draft.chmod(draft.stat().st_mode & 0o666 | header.mode & 0o111)
            if header.modified:
                os.utime(draft, ns=(header.modified, header.modified))
            return True
        link, parent = os.path.normpath(header.link), os.path.realpath(target.parent)
        if os.path.isabs(link) and Path(link).is_relative_to(self._session.workdir or "/nowhere"):
            link = os.path.relpath(link, Path(self._session.workdir or "", header.path).parent)
        draft.unlink()
        draft.symlink_to(link)
        return Path(os.path.normpath(Path(parent, link))).is_relative_to(self._root.resolve())

    def _set_aside(self, name: str, arrivals: Arrivals) -> None:
        self._own.set_aside(name)
        note = f"Outputs replaced files that it never saw. Those are kept in {self._own.replaced}."
        if note not in arrivals.notes:
            arrivals.notes.append(note)

    @cached_property
    def _sent(self) -> Collection[str]:
        """An output was made from the file of its name only if that went along."""
        with suppress(InvalidInput, OSError):
            if self._session.workdir and self._root.samefile(self._session.workdir):
                return bundles.listing(self._root).keys()
        return ()

    def _is_newer_here(self, name: str) -> bool:
        try:
            found = (self._root / name).lstat()
        except FileNotFoundError:
            return False
        if stat.S_ISDIR(found.st_mode):
            return True
        if name in self._agreed:
            return _version(found) != self._agreed[name]
        return found.st_ctime >= self._since

    def _is_gone(self, name: str) -> bool:
        """And not merely ignored."""
        return not os.path.lexists(self._root / name)

    async def send_edits(self, host: str, limit: int, shared: Collection[str] = ()) -> float:
        """To all the members, of which `host` leads. Returns how long it took to look for them."""
        async with self._turn:
            began = time.monotonic()
            listing = await asyncio.to_thread(bundles.listing, self._root, None, shared)
            took = time.monotonic() - began
            await self._send(listing, host, limit)
        return took

    async def _send(self, listing: bundles.Listing, host: str, limit: int) -> None:
        now = {name: _version(found) for name, found in listing.items()}
        if not self._has_listed:
            sent = {name for name, found in listing.items() if found.st_ctime < self._since}
            self._agreed = {name: now[name] for name in sent} | self._agreed
            self._has_listed = True
        changed = [n for n in now if now[n] not in (self._agreed.get(n), self._refused.get(n))]
        gone = sorted(filter(self._is_gone, self._agreed.keys() - now.keys()), reverse=True)
        too_large = {name: now[name] for name in changed if now[name][0] > limit}
        names = [name for name in changed if name not in too_large]
        self.last_sent = [name for name in names if not stat.S_ISDIR(listing[name].st_mode)] + gone
        if names or gone:
            bundle = await self._api.send_bundle(self._root, names, gone, self._fetched[host])
            await self._api.edit(self._session.id, bundle)
            self._agreed |= {name: now[name] for name in names}
            for name in gone:
                del self._agreed[name]
            self._remember()
        self._refused |= too_large
        for name in too_large:
            raise TooLarge(f"{name} is over {format_size(limit)}, and was not sent.")
