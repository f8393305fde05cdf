"""Members that run as another account than the controller, which is then root.

Their supervisors stay root's, with their status and logs in the state folder. The little that the
member itself must reach is in a folder that it cannot change, since root writes there too. Its
result has a folder of its own, which root reads only with the member's rights.
"""

import asyncio
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from aliquot.engines.process.member_folder import MemberFolder
from aliquot.engines.relay import open_socket, relay
from aliquot.gpucap.folder import LIBRARY_NAME
from aliquot.model.team import UnixAccount
from aliquot.node import linux

T = TypeVar("T")

OPEN_FOLDERS = Path("/run/aliquot")

_SOCKET = "controller.sock"


def with_rights_of(account: UnixAccount | None, work: Callable[[], T]) -> T:
    """For paths that a user has named: links and permissions then count as they would for them."""
    if account is None:
        return work()
    become = partial(linux.take_file_rights, account.uid, account.gid, account.groups)
    with ThreadPoolExecutor(1, initializer=become) as thread:
        return thread.submit(work).result()


class OpenFolders:
    def __init__(self, controller_url: str) -> None:
        self._connect = partial(open_socket, controller_url)
        self._routes_back: dict[Path, asyncio.Server] = {}

    async def open(self, folder: MemberFolder, uid: int) -> str:
        """Returns the member's route back to the controller."""
        for each in (OPEN_FOLDERS, folder.open_part, folder.files):
            each.mkdir(exist_ok=True)
            each.chmod(0o711)
        path = folder.open_part / _SOCKET
        if folder.open_part not in self._routes_back:
            server = await asyncio.start_unix_server(partial(relay, self._connect), path)
            self._routes_back[folder.open_part] = server
            _give(path, uid)
        return f"unix://{path}"

    def hand_over(self, folder: MemberFolder, uid: int) -> None:
        os.chown(folder.result.parent, uid, 0)
        if folder.gpucap.exists():
            folder.gpucap.chmod(0o755)
        for path in (*folder.files.iterdir(), *folder.gpucap.glob("*")):
            if path.name != LIBRARY_NAME:
                _give(path, uid)
            elif not path.is_symlink():
                path.chmod(0o755)

    def remove(self, folder: MemberFolder) -> None:
        if server := self._routes_back.pop(folder.open_part, None):
            server.close()
        shutil.rmtree(folder.open_part, ignore_errors=True)

    def close(self) -> None:
        while self._routes_back:
            self._routes_back.popitem()[1].close()


def _give(path: Path, uid: int) -> None:
    path.chmod(0o600)
    os.chown(path, uid, 0)
