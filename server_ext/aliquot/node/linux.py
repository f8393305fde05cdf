"""The system calls and `/proc` facts that Python does not wrap."""

import ctypes
import os
import signal
from collections.abc import Iterable, Sequence
from contextlib import suppress

_libc = ctypes.CDLL(None, use_errno=True)

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237, "riscv64": 237, "ppc64le": 261}
_SETGROUPS = {"x86_64": 116, "aarch64": 159, "riscv64": 159, "ppc64le": 81}
_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279, "riscv64": 279, "ppc64le": 360}
_MFD_CLOEXEC = 1
_MPOL_PREFERRED, _MPOL_INTERLEAVE, _MPOL_PREFERRED_MANY = 1, 3, 5
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE = 1, 0x20, 0x1000, 0x4000, 0x80000
_LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
_BITS_PER_WORD = 8 * ctypes.sizeof(ctypes.c_ulong)


def _checked(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _prctl(option: int, value: int) -> None:
    _checked(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def file_in_memory(name: str) -> int:
    """Conda's Python is built without `os.memfd_create`."""
    number = ctypes.c_long(_MEMFD_CREATE[os.uname().machine])
    descriptor: int = _libc.syscall(number, name.encode(), ctypes.c_long(_MFD_CLOEXEC))
    _checked(min(descriptor, 0))
    return descriptor


def adopt_orphans(adopts: bool = True) -> None:
    """From now on a descendant that loses its parent becomes our child, and not init's."""
    _prctl(_PR_SET_CHILD_SUBREAPER, adopts)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def take_file_rights(uid: int, gid: int, groups: Sequence[int]) -> None:
    """For this thread alone, and for good. The C library's `setgroups` would change them all."""
    number, array = _SETGROUPS[os.uname().machine], (ctypes.c_uint * len(groups))(*groups)
    _checked(_libc.syscall(ctypes.c_long(number), ctypes.c_long(len(groups)), array))
    for change, wanted in ((_libc.setfsgid, gid), (_libc.setfsuid, uid)):
        change(wanted)
        if change(-1) != wanted:  # They report no errors, only what was in force.
            raise PermissionError(0, "the controller may not act as another account")


def enter_mount_namespace() -> None:
    """It follows the machine's mounts, and keeps its own to itself. Our ids stay as they are."""
    uid, gid = os.geteuid(), os.getegid()
    _checked(_libc.unshare(_CLONE_NEWNS | _CLONE_NEWUSER * bool(uid)))
    maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    for name, text in maps.items() if uid else ():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    _mount("none", "/", _MS_REC | _MS_SLAVE)


def bind(source: str, target: str, *, read_only: bool) -> None:
    _mount(source, target, _MS_BIND | _MS_REC)
    if read_only:
        kept = os.statvfs(target).f_flag & _LOCKED_FLAGS  # A user namespace may not drop these.
        _mount("none", target, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | kept)


def join_mount_namespace(file: int) -> None:
    _checked(_libc.setns(file, _CLONE_NEWNS))


def mount_fuse(device: int, target: str) -> None:
    """Read-only, and for every account that can reach it."""
    ids = f"user_id={os.geteuid()},group_id={os.getegid()}"
    options = f"fd={device},rootmode=40000,{ids},allow_other"
    _mount("aliquot", target, _MS_RDONLY | os.ST_NOSUID | os.ST_NODEV, "fuse.aliquot", options)


def _mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    texts = os.fsencode(source), os.fsencode(target), kind.encode() or None
    _checked(_libc.mount(*texts, ctypes.c_ulong(flags), options.encode() or None))


def flush_file_system(path: str) -> None:
    """One call in place of an `fsync` for each of many files."""
    file = os.open(path, os.O_RDONLY)
    try:
        _checked(_libc.syncfs(file))
    finally:
        os.close(file)


def set_memory_policy(nodes: list[int], interleave: bool) -> None:
    """Prefer, rather than bind to, the nodes: a full node should slow a job, not kill it."""
    number = _SET_MEMPOLICY.get(os.uname().machine)
    if number is None:
        raise OSError(0, f"not supported on {os.uname().machine}")
    preferred = _MPOL_PREFERRED if len(nodes) == 1 else _MPOL_PREFERRED_MANY
    mask = (ctypes.c_ulong * (max(nodes) // _BITS_PER_WORD + 1))()
    for node in nodes:
        mask[node // _BITS_PER_WORD] |= 1 << node % _BITS_PER_WORD
    mode = _MPOL_INTERLEAVE if interleave else preferred
    bits = ctypes.c_ulong(len(mask) * _BITS_PER_WORD + 1)
    _checked(_libc.syscall(ctypes.c_long(number), ctypes.c_long(mode), mask, bits))


def read_proc(path: str) -> str:
    """A file of `/proc` or `/sys`; empty if its process or cgroup is gone."""
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _children_by_parent() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        if fields := read_proc(f"/proc/{name}/stat").rpartition(")")[2].split():
            children.setdefault(int(fields[1]), []).append(int(name))
    return children


def _listed_children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    lists = (read_proc(f"/proc/{pid}/task/{thread}/children") for thread in threads)
    return [int(child) for text in lists for child in text.split()]


def first_variables() -> dict[str, str]:
    """Those that this process was given. Python has added to `os.environ`."""
    with open("/proc/self/environ", "rb") as file:
        pairs = (os.fsdecode(pair).partition("=") for pair in file.read().split(b"\0") if pair)
    return {name: value for name, _, value in pairs}


def descendants(pid: int) -> list[int]:
    # Reading every process is the slow way, for kernels built without the `children` files.
    table = None if os.path.exists("/proc/thread-self/children") else _children_by_parent()
    found = [pid]
    for parent in found:
        found += _listed_children(parent) if table is None else table.get(parent, [])
    return found[1:]


def signal_all(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
