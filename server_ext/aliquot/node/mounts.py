"""Giving a member its vfolders, before its command begins.

A process gets a mount namespace of its own, so the mounts end with it and nobody else sees them. A
container's were made by its engine, and are only checked.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from aliquot.node import linux
from aliquot.node.launch import LaunchError

Mounts = list[dict[str, Any]]

_LIMIT = "read_only"
_CLOSED = 0o555
"""So that a write to a vfolder that is not mounted fails, and is not lost with the member."""


def arrange(job: dict[str, Any]) -> dict[str, tuple[bool, str]]:
    """Returns (enforced, detail), if any is read-only."""
    folder, mounts = job["vfolders"], job["mounts"]
    is_limited = any(mount["read_only"] for mount in mounts)
    try:
        if job["in_container"]:
            _check(folder, mounts if job["status"]["run"] == 1 else [])
            outcome = True, "the container's mounts"
        else:
            outcome = _mount(folder, mounts, is_limited, job["become"] is not None)
    except OSError as error:
        where = f" ({error.filename!r})" if error.filename else ""
        raise LaunchError(f"Cannot mount its vfolders: {error.strerror}{where}.", 126) from None
    return {_LIMIT: outcome} if is_limited else {}


def _check(folder: str, mounts: Mounts) -> None:
    """The engine follows links, so one that was swapped in could have led it anywhere."""
    for mount in mounts:
        with _reached(mount) as wanted:
            if not os.path.samestat(os.fstat(wanted), os.stat(f"{folder}/{mount['place']}")):
                raise OSError(0, "a folder was replaced as it was mounted", mount["place"])


def _mount(folder: str, mounts: Mounts, is_limited: bool, is_another: bool) -> tuple[bool, str]:
    _make_folders(folder, "")
    # An ordinary account needs a user namespace for that, in which `sudo` does not work.
    is_wanted = mounts and (is_limited or os.geteuid() == 0)
    refusal = _refusal(folder) if is_wanted else "none is needed"
    if refusal and (lazy := next((each for each in mounts if each["is_lazy"]), None)):
        raise _not_lazily(lazy, f"this machine allows no mount namespace ({refusal})")
    if refusal and is_wanted and is_another:
        raise OSError(0, f"the controller may not make a mount namespace ({refusal})")
    for mount in mounts:
        _make_folders(folder, os.path.dirname(mount["place"]) if refusal else mount["place"])
        if refusal:
            with _reached(mount), suppress(FileExistsError):
                os.symlink(os.path.join(mount["root"], mount["path"]), f"{folder}/{mount['place']}")
    for inner, _, _ in os.walk(folder):
        os.chmod(inner, _CLOSED)
    if refusal:
        return False, f"this machine allows no mount namespace ({refusal})"
    linux.enter_mount_namespace()
    linux.bind(folder, folder, read_only=True)
    for mount in mounts:
        place = f"{folder}/{mount['place']}"
        with _reached(mount) as source:
            if mount["is_lazy"]:
                _mount_lazily(mount, source, place)
            else:
                linux.bind(f"/proc/self/fd/{source}", place, read_only=mount["read_only"])
    return True, "a mount namespace"


def _mount_lazily(mount: dict[str, Any], door: int, place: str) -> None:
    from aliquot.node.lazy import mounting  # Few members need it, and all would wait for it.

    try:
        mounting.mount_here(door, place)
    except OSError as error:
        raise _not_lazily(mount, f"FUSE cannot be used here ({error.strerror})") from None


def _not_lazily(mount: dict[str, Any], cause: str) -> LaunchError:
    from aliquot.node.lazy import mounting

    return LaunchError(mounting.refusal(mount["place"], cause), 126)


def _make_folders(folder: str, path: str) -> None:
    os.makedirs(os.path.join(folder, path), exist_ok=True)


def _refusal(folder: str) -> str | None:
    """Tried in a child: some systems let one in, and then refuse all else."""
    if (child := os.fork()) == 0:
        try:
            linux.enter_mount_namespace()
            linux.bind(folder, folder, read_only=True)
        except OSError as error:
            os._exit(error.errno or 1)
        os._exit(0)
    number = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return os.strerror(abs(number)) if number else None


@contextmanager
def _reached(mount: dict[str, Any]) -> Iterator[int]:
    """By no link."""
    here = os.open(mount["root"], os.O_PATH | os.O_DIRECTORY)
    try:
        for name in filter(None, mount["path"].split("/")):
            inner = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=here)
            os.close(here)
            here = inner
        yield here
    finally:
        os.close(here)
