"""Starting this account's controller when nobody runs it."""

import fcntl
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from aliquot.client import logging_out
from aliquot.client.home import Home
from aliquot.model.errors import InvalidInput, Unavailable

notices = logging.getLogger("aliquot.notices")

_START_TIMEOUT = 60
_LONGEST_LOG = 1 << 22
# The controller outlives whichever shell started it, and must not keep that shell's secrets.
_KEPT_VARIABLES = {
    *("HOME", "USER", "LOGNAME", "PATH", "LANG", "LC_ALL", "TZ"),
    *("LD_LIBRARY_PATH", "PYTHONPATH", "DBUS_SESSION_BUS_ADDRESS"),
    *("SSH_AUTH_SOCK", "KRB5CCNAME", "DOCKER_CONFIG"),
    *("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"),
}

embedders: dict[Home, Callable[[], object]] = {}
"""A Jupyter server registers here, so that its clients start the controller inside it."""


def ensure_controller(home: Home) -> None:
    """Return once a controller answers, starting one if the lock is free. Blocks."""
    deadline = time.monotonic() + _START_TIMEOUT
    while (pid := home.controller_pid()) is None:
        if time.monotonic() > deadline:
            raise Unavailable(f"A controller holds the lock on {home.state}, but does not listen.")
        if embed := embedders.get(home):
            embed()
        elif _is_unlocked(home) and start_in_background(home):
            notices.info("Started the controller in the background; `aliquot shutdown` ends it.")
        if not home.is_served():
            time.sleep(0.05)
    if _is_suspended(pid):
        raise Unavailable(
            f"The controller's process ({pid}) is suspended, as by Ctrl-Z. "
            f"Resume it with `bg` in its terminal, or `kill -CONT {pid}`."
        )


def _is_suspended(pid: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].startswith(" T")
    return False


def _is_unlocked(home: Home) -> bool:
    lock = home.try_lock()
    if lock is not None:
        os.close(lock)
    return lock is not None


def start_in_background(home: Home) -> bool:
    """Run `aliquot serve --background`. Returns False if another controller came first."""
    from aliquot.model.config import load_config  # Most commands find a controller.

    load_config(home.config_file)  # Refuse a mistake here, where its message is seen.
    with home.log_file.open("a+b") as log_file:
        # Of many clients that arrive together, one starts the controller and the rest wait.
        fcntl.flock(log_file, fcntl.LOCK_EX)
        try:
            if home.is_served():
                return False
            if log_file.seek(0, os.SEEK_END) > _LONGEST_LOG:
                log_file.truncate(0)
            start = log_file.seek(0, os.SEEK_END)
            process = _spawn(home, log_file.fileno())
            deadline = time.monotonic() + _START_TIMEOUT
            while process.poll() is None and not home.is_served() and time.monotonic() < deadline:
                time.sleep(0.01)
        finally:
            fcntl.flock(log_file, fcntl.LOCK_UN)

        if process.returncode is None:
            threading.Thread(target=process.wait, daemon=True).start()
        elif process.returncode:
            log_file.seek(start)
            said = log_file.read().decode(errors="replace").strip().removeprefix("aliquot: ")
            if process.returncode == 2:
                raise InvalidInput(said)
            last_line = said.rpartition("\n")[2]
            raise Unavailable(f"The controller did not start: {last_line} See {home.log_file}.")
    return process.returncode is None


def _spawn(home: Home, log_file: int) -> "subprocess.Popen[bytes]":
    variables = {name: value for name, value in os.environ.items() if name in _KEPT_VARIABLES}
    return subprocess.Popen(
        [*logging_out.launcher(), sys.executable, "-P", "-m", "aliquot", "serve", "--background"],
        stdin=subprocess.DEVNULL,
        stdout=log_file,
        stderr=log_file,
        cwd="/",
        env=variables | home.variables,
        start_new_session=True,
    )
