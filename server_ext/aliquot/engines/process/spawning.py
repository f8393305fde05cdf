"""The controller's side of `aliquot.node.spawner`."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import aliquot

_VARIABLES = ("LD_LIBRARY_PATH", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")


class Spawner:
    def __init__(self) -> None:
        self._line: socket.socket | None = None

    def spawn(self, files: Sequence[int], launcher: Sequence[str]) -> None:
        """It does not wait. Files on their way stay open, and close if the spawner dies."""
        if self._line and not launcher:
            with suppress(OSError):
                socket.send_fds(self._line, [b"."], files)
                return
        self.close()
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._line = ours
        ours.setblocking(False)
        with theirs:
            socket.send_fds(ours, [b"."], files)
            _start(theirs, launcher, errors=files[2])
        if launcher:  # It makes a systemd scope, and each member needs its own.
            self.close()

    def close(self) -> None:
        if self._line:
            self._line.close()
            self._line = None


def _start(requests: socket.socket, launcher: Sequence[str], errors: int) -> None:
    variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    variables["PYTHONPATH"] = str(Path(aliquot.__file__).parents[1])
    python = [sys.executable, "-S", "-P", "-X", "utf8", "-m", "aliquot.node.spawner"]
    process = subprocess.Popen(
        [*launcher, *python, "once"] if launcher else python,
        stdin=requests.fileno(),
        stdout=errors,
        stderr=errors,
        cwd="/",
        env=variables,
        start_new_session=True,
    )
    threading.Thread(target=process.wait, daemon=True).start()
