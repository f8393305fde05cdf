"""The file in which a member leaves its state, so that it does not need a controller to hear it."""

import json
import os
from contextlib import suppress
from typing import Any

PENDING = "pending"
"""The supervisor has not touched the command: starting it again cannot run it twice."""
LAUNCHING = "launching"
RUNNING = "running"
ENDED = "ended"

HOST_BOOT_VARIABLE = "ALIQUOT_HOST_BOOT_ID"
"""For a helper under a guest kernel, which judges statuses by the node's boots."""
BOOT_ID_FILE = "/proc/sys/kernel/random/boot_id"

_NAME = "status.json"
_LARGEST = 1 << 20
_BALLAST = "ballast"
_BALLAST_SIZE = 1 << 18


def boot_id() -> str:
    if hosts := os.environ.get(HOST_BOOT_VARIABLE):
        return hosts
    with open(BOOT_ID_FILE) as file:
        return file.read().strip()


def write_status(folder: str, status: dict[str, Any]) -> None:
    path = os.path.join(folder, _NAME)
    with open(f"{path}.new", "w") as file:
        json.dump(status, file)
        file.flush()
        if status["state"] != PENDING:  # That one says no more than a lost file would.
            os.fsync(file.fileno())
    os.replace(f"{path}.new", path)


def read_status(folder: str) -> dict[str, Any] | None:
    """A container may have put anything there, such as a pipe. That is as good as no file."""
    try:
        with open(os.open(os.path.join(folder, _NAME), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = json.loads(file.read(_LARGEST) or b"")
    except (FileNotFoundError, IsADirectoryError, ValueError):
        return None
    return status if isinstance(status, dict) else None


def lay_ballast(folder: str) -> None:
    """A member that fills the disk must leave room to say that it has ended."""
    with open(os.path.join(folder, _BALLAST), "wb") as file:
        os.posix_fallocate(file.fileno(), 0, _BALLAST_SIZE)


def release_ballast(folder: str) -> bool:
    """Returns whether the disk was full."""
    with suppress(OSError):
        disk = os.statvfs(folder)
        os.unlink(os.path.join(folder, _BALLAST))
        return disk.f_bavail * disk.f_frsize < 4 * _BALLAST_SIZE
    return False
