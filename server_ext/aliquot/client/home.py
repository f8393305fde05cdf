"""Where an account's configuration and state are."""

import fcntl
import hashlib
import os
import socket
import stat
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self
from urllib.parse import quote

import platformdirs

from aliquot.client.sockets import peer_of, short_path
from aliquot.model.errors import InvalidInput

HOME_VARIABLE = "ALIQUOT_HOME"
DEMO_VARIABLE = "ALIQUOT_DEMO"
LOCAL_DISK = Path("/var/tmp")

_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "afs", "ceph", "lustre", "gpfs", "beegfs", "fuse.")


def host_id(uid: int | None = None) -> str:
    """Equal for two processes exactly when they share an account, a machine and its files."""
    facts = [socket.gethostname(), str(os.getuid() if uid is None else uid)]
    if os.path.exists("/proc/self/root"):
        root = os.stat("/")
        facts += [
            Path("/proc/sys/kernel/random/boot_id").read_text(),
            f"{root.st_dev}:{root.st_ino}",
        ]
    return hashlib.sha256("\n".join(facts).encode()).hexdigest()[:32]


def demo_chosen() -> bool | None:
    value = os.environ.get(DEMO_VARIABLE)
    return value.lower() not in ("0", "false", "no") if value else None


def is_on_network(path: Path, mounts: Path = Path("/proc/self/mounts")) -> bool:
    if not mounts.exists():
        return False
    path = path.resolve()
    kind, depth = "", -1
    for fields in map(str.split, mounts.read_text(errors="replace").splitlines()):
        point = Path(fields[1].replace("\\040", " "))
        if path.is_relative_to(point) and len(point.parts) >= depth:
            kind, depth = fields[2], len(point.parts)
    return kind.startswith(_NETWORK_FILE_SYSTEMS) and kind != "fuse.fuse-overlayfs"


def _make_private(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = folder.lstat()
        if found.st_uid != os.getuid():
            raise InvalidInput(f"{folder} belongs to another account. Set {HOME_VARIABLE}.")
        if stat.S_IMODE(found.st_mode) != 0o700:
            folder.chmod(0o700)
    except OSError as error:
        message = (
            f"Cannot use {folder}: {error.strerror}. Set {HOME_VARIABLE} to a writable folder."
        )
        raise InvalidInput(message) from None


def _folder_on_local_disk() -> Path:
    return LOCAL_DISK / f"aliquot-{os.getuid()}"


def private_folder() -> Path:
    """A folder of this account's with a short path, on a local disk. It is made if need be."""
    _make_private(_folder_on_local_disk())
    return _folder_on_local_disk()


@dataclass(frozen=True)
class Home:
    folder: Path | None = None
    """`ALIQUOT_HOME`; None for the platform's user folders."""
    demo: bool = False

    @property
    def kernelspecs(self) -> Path:
        """Those that the sidebar has made."""
        return self.state / "kernelspecs"

    @classmethod
    def find(cls, demo: bool | None = None) -> Self:
        """Unless told which, use the demo only while it runs and the real one does not."""
        named = os.environ.get(HOME_VARIABLE)
        folder = Path(named).expanduser().absolute() if named else None
        if demo is None:
            demo = demo_chosen()
        if demo is None:
            demo = cls(folder, demo=True).is_served() and not cls(folder).is_served()
        return cls(folder, demo)

    @property
    def config_file(self) -> Path:
        return (self.folder or platformdirs.user_config_path("aliquot")) / "aliquot.toml"

    @cached_property
    def is_relocated(self) -> bool:
        """SQLite and locks fail on network file systems, and state belongs to one machine."""
        return is_on_network(self._usual_state)

    @property
    def _usual_state(self) -> Path:
        base = self.folder or platformdirs.user_state_path("aliquot")
        return base / ("demo-state" if self.demo else "state")

    @property
    def state(self) -> Path:
        if not self.is_relocated:
            return self._usual_state
        name = hashlib.sha256(os.fsencode(self._usual_state)).hexdigest()[:12]
        return _folder_on_local_disk() / name

    @property
    def vfolders(self) -> Path:
        """The local volume. It is people's data, so it stays here even if the state cannot."""
        base = self.folder or platformdirs.user_data_path("aliquot")
        return base / ("demo-vfolders" if self.demo else "vfolders")

    @property
    def socket_file(self) -> Path:
        return self.state / "controller.sock"

    @property
    def url(self) -> str:
        return f"unix://{quote(str(self.socket_file))}"

    @property
    def members_socket_file(self) -> Path:
        """Being this account counts for nothing on it, since others are relayed to it."""
        return self.state / "members.sock"

    @property
    def members_url(self) -> str:
        return f"unix://{quote(str(self.members_socket_file))}"

    @property
    def log_file(self) -> Path:
        return self.state / "controller.log"

    @property
    def variables(self) -> dict[str, str]:
        """What makes another process find this home."""
        named = {HOME_VARIABLE: str(self.folder)} if self.folder else {}
        return named | {DEMO_VARIABLE: str(int(self.demo))}

    def create(self) -> None:
        if self.is_relocated:
            private_folder()
        _make_private(self.state)

    def is_served(self) -> bool:
        return self.controller_pid() is not None

    def controller_pid(self) -> int | None:
        """The process that listens on the socket, if one does."""
        try:
            # Anyone can make a folder in /var/tmp, and a submission carries our variables.
            if self.socket_file.lstat().st_uid != os.getuid():
                return None
            with socket.socket(socket.AF_UNIX) as probe, short_path(self.socket_file) as address:
                probe.settimeout(5)
                probe.connect(address)
                return peer_of(probe).pid
        except OSError:
            return None

    def try_lock(self) -> int | None:
        """Take the lock that admits one controller. Closing the returned file gives it up.

        It is the folder itself that is locked: no one can delete the lock file from under a
        controller, and systemd's cleaning of /var/tmp leaves locked folders alone.
        """
        self.create()
        folder = os.open(self.state, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(folder)
            return None
        return folder
