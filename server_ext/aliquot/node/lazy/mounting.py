"""Making a lazy mount, and starting the process that serves it.

The mount exists only in the member's own namespace. So however the member or that process ends,
nothing is left to unmount.
"""

import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from aliquot.node import linux, manifest
from aliquot.node.lazy.fuse import FileSystem

DEVICE = "/dev/fuse"
MOUNTED = "mounted"
"""What it prints for a container, once that is so."""

_NOBODY = 65534


def refusal(place: str, cause: str) -> str:
    return (
        f"{place!r} does not fit in the node's cache, and cannot be mounted lazily: {cause}. "
        f"Leave the mount out and read it through fsspec, as vfolder://{place}/...; or mount only "
        "a sub-folder; or ask an administrator for a larger cache."
    )


def mount_here(door: int, place: str) -> None:
    """For a supervisor. The server lives as long as that, and is not among its member's processes,
    which may need their data until the last has gone."""
    device = os.open(DEVICE, os.O_RDWR)
    linux.mount_fuse(device, place)
    lifeline, _held_until_exit = os.pipe()
    linux.adopt_orphans(False)
    if (child := os.fork()) == 0:
        if os.fork() == 0:
            try:
                os.fchdir(door)
                _close_all_but(device, lifeline)
                _serve(device, lifeline)
            finally:
                os._exit(1)
        os._exit(0)
    os.waitpid(child, 0)
    linux.adopt_orphans()
    os.close(device)
    os.close(lifeline)


def _close_all_but(*kept: int) -> None:
    """The supervisor's socket and claim must end with it."""
    signal.set_wakeup_fd(-1)
    for file in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *kept}:
        with suppress(OSError):
            os.close(file)


def mount_in_container(door: str, place: str) -> NoReturn:
    """For a container that shares the member's process ids, and so ends with it."""
    os.chdir(door)
    device, namespace = os.open(DEVICE, os.O_RDWR), os.open("/proc/1/ns/mnt", os.O_RDONLY)
    if (child := os.fork()) == 0:
        # From here its files are the image's, so nothing may be imported.
        try:
            linux.join_mount_namespace(namespace)
            linux.mount_fuse(device, place)
        except OSError as error:
            os._exit(error.errno or 1)
        os._exit(0)
    if number := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        raise OSError(number, os.strerror(abs(number)))
    os.close(namespace)
    print(MOUNTED, flush=True)
    _serve(device, None)


def _serve(device: int, lifeline: int | None) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if os.geteuid() == 0:
        with suppress(OSError):  # A user namespace may have no such account.
            os.setgroups([])
            os.setgid(_NOBODY)
            os.setuid(_NOBODY)
    FileSystem(device, manifest.read(".")).serve(lifeline)
    os._exit(0)


if __name__ == "__main__":
    try:
        mount_in_container(*sys.argv[1:])
    except OSError as failure:
        sys.exit(failure.strerror)
