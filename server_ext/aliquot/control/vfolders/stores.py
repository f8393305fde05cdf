"""Where each vfolder's files are, and the threads that work there.

On a volume, a vfolder is the folder `ID/files`. On a POSIX one, `ID` is closed to all but the
controller. So the way in is a mount, and the permissions inside can be as open as its users need.
"""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from aliquot.client.home import Home
from aliquot.control.identities import Identities
from aliquot.control.team import Team
from aliquot.control.vfolders.sources import Credentials
from aliquot.engines.threads import to_the_end
from aliquot.model.config import ClusterNode, Config, NodeConfig, VolumeConfig
from aliquot.model.errors import InvalidInput, Unavailable, quoted, suggestion
from aliquot.model.files import is_shared
from aliquot.model.vfolders import LOCAL_VOLUME, Vfolder
from aliquot.storage.errors import as_api_error
from aliquot.storage.ownership import Ownership, remove_tree
from aliquot.storage.posix import PosixTree, missing_folder
from aliquot.storage.remote import RemoteTree
from aliquot.storage.tree import Tree
from aliquot.storage.urls import local_path, remote_tree

T = TypeVar("T")

_THREADS = 16


class _Place:
    """A volume or a source. Each has its own threads, so one that hangs holds up no other."""

    def __init__(
        self, url: str, options: Mapping[str, Any], drafts: Path, is_trusted: bool
    ) -> None:
        self.path, self._is_trusted = local_path(url), is_trusted
        self.threads = ThreadPoolExecutor(_THREADS, "aliquot-store")
        self._open = partial(remote_tree, url, options, drafts)
        self._remote: RemoteTree | None = None
        self._turn = threading.Lock()

    def tree(self, inner: str, ownership: Ownership | None = None) -> Tree:
        if self.path:
            return PosixTree(self.path / inner, ownership)
        with self._turn:
            if self._remote is None:
                self._remote = self._open()
                if self._is_trusted:
                    self._remote.trust_server()
        return self._remote.below(inner)

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        if self._remote:
            self._remote.close()


class Store:
    """One vfolder's, for one writer."""

    def __init__(
        self, vfolder: Vfolder, place: _Place, ownership: Ownership | None, uploads: Path
    ) -> None:
        self.vfolder, self.ownership, self._place = vfolder, ownership, place
        self._inner = f"{vfolder.id}/files" if vfolder.volume else ""
        self.path = place.path and place.path / self._inner
        """If it is a folder of the controller's machine."""
        is_near = self.path and vfolder.volume
        self.spool = (
            self.path.with_name("uploads") if self.path and is_near else uploads / vfolder.id
        )
        """For files that are on their way. From there, putting one in place may be a rename."""

    def tree(self) -> Tree:
        """Call it on a thread."""
        return self._place.tree(self._inner, self.ownership)

    async def run(self, work: Callable[[Tree], T]) -> T:
        return await self.do(lambda: work(self.tree()))

    async def finish(self, work: Callable[[Tree], T]) -> T:
        """For a change: even if this is cancelled, nothing that comes after it overtakes it."""
        with self.explained():
            return await to_the_end(lambda: work(self.tree()), self._place.threads)

    async def do(self, work: Callable[[], T]) -> T:
        with self.explained():
            return await asyncio.get_running_loop().run_in_executor(self._place.threads, work)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise as_api_error(error, self.vfolder.full_name) from None

    def new_file(self, name: str) -> Path:
        try:
            self.spool.mkdir(exist_ok=True)
        except FileNotFoundError:
            raise missing_folder() from None
        return self.spool / name

    def make(self) -> None:
        if self._place.path:
            self._place.tree("").make_folder(self.vfolder.id)
            (self._place.path / self.vfolder.id).chmod(0o700)
        self._place.tree("", self.ownership).make_folder(self._inner)

    def exists(self) -> bool:
        """On its volume."""
        return self._place.tree("").find(self.vfolder.id) is not None

    def erase(self) -> None:
        """A source's data stays."""
        volume, folder = self._place.tree(""), self.vfolder.id
        if self.vfolder.volume and volume.find(folder):
            if self._place.path:
                remove_tree(self._place.path / folder)
            if volume.find(folder):  # For a POSIX volume, this says why it is still there.
                volume.remove_all(folder)


class Stores:
    def __init__(self, config: Config, home: Home, team: Team, identities: Identities) -> None:
        self._team, self._identities, self._home = team, identities, home
        self.default = config.storage.default_volume
        self.volumes = {LOCAL_VOLUME: VolumeConfig(url=str(home.vfolders))} | config.volumes
        self._cached_folders = config.storage.cached_folders
        self.credentials = Credentials(home.state / "credentials")
        self._uploads, self._drafts = home.state / "uploads", home.state / "drafts"
        self._uploads.mkdir(exist_ok=True)
        self._places: dict[tuple[str, str], _Place] = {}

    def close(self) -> None:
        for place in self._places.values():
            place.close()

    def choose(self, volume: str | None) -> str:
        """For a new vfolder. Only the built-in volume's folder is made: a NAS may be unmounted."""
        if (name := volume or self.default) not in self.volumes:
            hint = suggestion(name, self.volumes)
            raise InvalidInput(f"volume: there is none named {quoted(name)}. {hint}")
        if self.volumes[name].url == str(self._home.vfolders):
            try:
                self._home.vfolders.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise Unavailable(f"Cannot make the local volume: {error.strerror}.") from None
        return name

    def of(self, vfolder: Vfolder, writer: str | None = None) -> Store:
        return Store(vfolder, self._place(vfolder), self._ownership(vfolder, writer), self._uploads)

    def forget(self, vfolder: Vfolder) -> None:
        self.credentials.erase(vfolder.id)
        remove_tree(self._uploads / vfolder.id)
        if place := self._places.pop(("source", vfolder.id), None):
            place.close()

    def is_seen_by(self, store: Store, name: str, node: NodeConfig) -> bool:
        """Whether the node has its folder, at the same path."""
        if store.path is None:
            return False
        path = str(store.path)
        names, folders = {name}, list(node.shared)
        if isinstance(node, ClusterNode):
            names, folders = {name, node.cluster}, [*folders, *node.claimed]
        folders += [str(local_path(v.url)) for v in self.volumes.values() if names & set(v.seen_by)]
        return node.engine == "process" or is_shared(path, folders)

    def opts_into_cache(self, store: Store) -> bool:
        volume = self.volumes.get(store.vfolder.volume or "")
        return volume.cache if volume else is_shared(str(store.path), self._cached_folders)

    def _place(self, vfolder: Vfolder) -> _Place:
        key = ("volume", vfolder.volume) if vfolder.volume else ("source", vfolder.id)
        if key not in self._places:
            if vfolder.source:
                url, options = vfolder.source, self.credentials.load(vfolder.id)
            elif volume := self.volumes.get(key[1]):
                url, options = volume.url, volume.options
            else:
                raise Unavailable(
                    f"{vfolder.full_name} is on the volume {key[1]}, which aliquot.toml lacks."
                )
            creator = self._team.users.get(vfolder.creator)
            is_own_choice = vfolder.source and ("endpoint_url" in options)
            is_trusted = not is_own_choice or bool(creator and creator.is_admin)
            self._places[key] = _Place(url, options, self._drafts, is_trusted)
        return self._places[key]

    def _ownership(self, vfolder: Vfolder, writer: str | None) -> Ownership | None:
        """Any other controller owns all the files, and other accounts work in copies."""
        if os.geteuid() != 0:
            return None
        is_personal = self._identities.is_user(vfolder.owner) and not vfolder.shares
        if is_personal and vfolder.volume:
            return Ownership(*self._identities.ids_of(vfolder.owner))
        ids = self._identities.ids_of(writer or vfolder.creator)
        return Ownership(*ids, is_open=vfolder.volume is not None)
