"""NVIDIA's Multi-Process Service, which can hold a process to a part of a GPU's cores.

Members that share a device must share a daemon, or the driver time-slices them after all. So there
is one for each set of devices, started with its first member and ended after its last. It is
known only by its folder, so that any later controller can carry on.
"""

import hashlib
import os
import shutil
import subprocess
import threading
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path

from aliquot.client.home import private_folder
from aliquot.engines.protocol import EngineError
from aliquot.model.resources import Share
from aliquot.node.linux import file_in_memory

PIPES = "CUDA_MPS_PIPE_DIRECTORY"
_PERCENTAGE = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
_PROGRAM = "nvidia-cuda-mps-control"
_PREFIX = "aliquot-mps-"
_PATIENCE = 20


def without_mps(variables: Mapping[str, str]) -> dict[str, str]:
    """What a member passes on to a session that it submits must not include its own daemon."""
    is_ours = os.path.basename(variables.get(PIPES, "")).startswith(_PREFIX)
    dropped = (PIPES, _PERCENTAGE) if is_ours else ()
    return {name: value for name, value in variables.items() if name not in dropped}


class Daemons:
    """Its methods block."""

    def __init__(self, installation: str) -> None:
        self._prefix = f"{_PREFIX}{installation[:8]}-"
        self._lock = threading.Lock()

    def join(self, shares: Sequence[Share], launcher: Sequence[str]) -> dict[str, str]:
        """The variables that put a member under MPS. Raises `EngineError` if that cannot be."""
        if not shutil.which(_PROGRAM):
            raise EngineError(f"{_PROGRAM} is not installed")
        folder = self.folder_for(shares)
        with self._lock:
            folder.mkdir(mode=0o700, exist_ok=True)
            if _control(folder, [_PROGRAM], "get_server_list") is not None:
                devices = ",".join(sorted(share.gpu.uuid for share in shares))
                failure = _control(folder, [*launcher, _PROGRAM, "-d"], "", devices)
                # A client whose daemon is away runs without MPS, and says nothing.
                if failure := failure or _control(folder, [_PROGRAM], "get_server_list"):
                    raise EngineError(f"the MPS daemon did not start: {failure}")
        percentage = max(1, min(share.amount for share in shares) // 10)
        return {PIPES: str(folder), _PERCENTAGE: str(percentage)}

    def folder_for(self, shares: Sequence[Share]) -> Path:
        # Not in the state folder, whose path may be too long for the daemon's sockets.
        devices = ",".join(sorted(share.gpu.uuid for share in shares))
        return private_folder() / (self._prefix + hashlib.sha256(devices.encode()).hexdigest()[:8])

    def leave(self, folder: Path, in_use: Callable[[], Container[Path]]) -> None:
        with self._lock:
            if folder.resolve() not in in_use():
                _control(folder, [_PROGRAM], "quit")
                shutil.rmtree(folder, ignore_errors=True)


def _control(folder: Path, command: Sequence[str], text: str, devices: str = "") -> str | None:
    """Returns what went wrong, if anything did."""
    variables = os.environ | {
        PIPES: str(folder),
        "CUDA_MPS_LOG_DIRECTORY": str(folder),
        "CUDA_VISIBLE_DEVICES": devices,
    }
    variables.pop(_PERCENTAGE, None)
    # A file and not a pipe, which the daemon would keep open.
    with open(file_in_memory("aliquot-mps"), "w+", errors="replace") as output:
        try:
            code = subprocess.run(
                command,
                input=f"{text}\n".encode(),
                stdout=output,
                stderr=output,
                env=variables,
                cwd="/",
                start_new_session=True,
                timeout=_PATIENCE,
            ).returncode
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
        output.seek(0)
        return (output.read().strip().rstrip(".") or f"exit code {code}") if code else None
