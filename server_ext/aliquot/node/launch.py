"""Starting a process inside a member: its command, or one that was exec'd beside it."""

import ctypes
import fcntl
import os
import stat
import subprocess
import termios
from typing import Any

from aliquot.node import linux
from aliquot.node.memory_limit import Cgroup, Watchdog


class LaunchError(Exception):
    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def confine(job: dict[str, Any]) -> dict[str, tuple[bool, str]]:
    """Confine all that this process starts. Returns (enforced, detail) for each limit."""
    limits = {}
    if job["cpus"]:
        try:
            os.sched_setaffinity(0, job["cpus"])
            limits["cpu"] = True, "CPU affinity"
        except OSError as error:
            limits["cpu"] = False, f"setting the CPU affinity failed: {error.strerror}"
    if job["numa_nodes"]:
        try:
            linux.set_memory_policy(job["numa_nodes"], job["interleave"])
            limits["numa"] = (
                True,
                f"the memory policy `{'interleave' if job['interleave'] else 'preferred'}`",
            )
        except OSError as error:
            limits["numa"] = False, f"setting the memory policy failed: {error.strerror}"
    if job["preload"]:
        limits["gpu_memory"] = _preload(job["preload"], job["env"])
    return limits


def _preload(library: str, variables: dict[str, str]) -> tuple[bool, str]:
    if set(library) & set(" :$"):  # LD_PRELOAD has no way to escape these.
        folder, name = os.path.split(library)
        library = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_PATH)}/{name}"
    try:
        ctypes.CDLL(library)  # A program whose preload does not load would run on without it.
    except OSError as error:
        return False, f"gpucap does not load: {error}"
    variables["LD_PRELOAD"] = ":".join(filter(None, [library, variables.get("LD_PRELOAD")]))
    return True, "gpucap, which refuses CUDA allocations past the share"


def launch(
    command: list[str],
    job: dict[str, Any],
    files: list[int],
    memory: Cgroup | Watchdog | None,
    terminal: bool = False,
) -> "subprocess.Popen[bytes]":
    """Start `command` in a session of its own, with `files` as its three standard streams."""

    account = job["become"]

    def in_child() -> None:
        if memory:
            memory.enter()
        if terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        if account:
            _become(account, job["workdir"])
        linux.die_with_parent()  # Last, since changing accounts undoes it.

    try:
        return subprocess.Popen(
            [*job["activation"], *command],
            cwd=None if account else job["workdir"],
            umask=job["umask"],
            env={"TERM": "xterm-256color"} | job["env"] if terminal else job["env"],
            stdin=files[0],
            stdout=files[1],
            stderr=files[2],
            start_new_session=True,
            preexec_fn=in_child,
        )
    except OSError as error:
        # The exit codes are the shell's.
        code = 127 if isinstance(error, FileNotFoundError) else 126
        action = "enter" if error.filename == job["workdir"] else "run"
        message = f"Cannot {action} {error.filename or command[0]!r}: {error.strerror}."
        if code == 127 and action == "run" and " " in command[0]:
            message += " Give each word as an argument of its own, or use `sh -c`."
        raise LaunchError(message, code) from None
    except subprocess.SubprocessError:
        step = f"run as {account['name']} in {job['workdir']!r}" if account else "enter its cgroup"
        raise LaunchError(f"The command cannot {step}.", 126) from None


def _become(account: dict[str, Any], workdir: str) -> None:
    """`Popen` would enter the folder first, as root, and so past any closed one above it."""
    for stream in range(3):
        if stat.S_ISFIFO(os.fstat(stream).st_mode) or os.isatty(stream):
            os.fchown(stream, account["uid"], -1)  # Or it could not open /dev/stdout.
    os.setgroups(account["groups"])
    os.setgid(account["gid"])
    os.setuid(account["uid"])
    os.chdir(workdir)
