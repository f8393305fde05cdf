"""One lasting SSH connection that carries a node's Docker socket.

It is OpenSSH's own client, so that everything in the user's configuration works as in a terminal.
"""

import asyncio
import os
import re
import secrets
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from aliquot.client.home import private_folder
from aliquot.engines.protocol import EngineError

DOCKER_SOCKET = "/var/run/docker.sock"

_OPTIONS = (
    *("BatchMode=yes", "ConnectTimeout=10", "ControlMaster=no", "ControlPath=none"),
    *("ForwardAgent=no", "ForwardX11=no", "RemoteCommand=none", "StreamLocalBindMask=0177"),
)
_GREETING = "aliquot:"
# `cat` ends with our side of its input, so the connection cannot outlive the controller.
_SCRIPT = (
    'if [ ! -S "$0" ]; then s=absent; elif [ ! -w "$0" ]; then s=denied; else s=usable; fi; '
    'g=$(stat -Lc %g "$0" 2>/dev/null || echo 0); '
    f'echo; echo "{_GREETING} $s $(id -u) $g $(id -un) $SSH_CONNECTION"; exec cat'
)
_CAUSES = (
    (
        "HAS CHANGED",
        "host-key-changed",
        "The host key of {host} has changed. If that is expected, remove the old one with "
        "`ssh-keygen -R`, and run `{ssh}` once.",
    ),
    (
        "Host key verification failed",
        "unknown-host-key",
        "The host key of {host} is not known. Run `{ssh}` once, and check and accept the key.",
    ),
    (
        "Permission denied",
        "login-refused",
        "{host} refused the login. `{ssh}` must work without a password: see `ssh-copy-id`.",
    ),
    (
        "Could not resolve hostname",
        "node-unreachable",
        "There is no host named {host}. Check the name, or add it to ~/.ssh/config.",
    ),
)


@dataclass(frozen=True)
class Route:
    socket: Path
    """Docker's, on this machine."""
    seen_at: str | None = None
    """The node's own address in the connection."""
    uid: int | None = None
    """Of the account that is logged in to."""
    gid: int | None = None
    """Of Docker's socket."""


def host_of(address: str) -> str | None:
    return urlsplit(address).hostname


@asynccontextmanager
async def route_to(address: str) -> AsyncIterator[Route]:
    if address.startswith("unix://"):
        socket, gid = Path(address.removeprefix("unix://")), None
        with suppress(OSError):
            gid = os.stat(socket).st_gid
        yield Route(socket, gid=gid)
        return
    url = urlsplit(address)
    login, path = f"ssh://{url.netloc}", url.path.rstrip("/") or DOCKER_SOCKET
    local = _new_socket_file()
    try:
        process = await asyncio.create_subprocess_exec(
            *("ssh", "-T", *(f"-o{option}" for option in _OPTIONS), "-L", f"{local}:{path}"),
            *(login, shlex.join(["sh", "-c", _SCRIPT, path])),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise EngineError("There is no `ssh` here. Install OpenSSH's client.") from None
    assert process.stdout is not None
    try:
        route = await _greeting(process.stdout, login, path, local)
        discarding = asyncio.create_task(_discard(process.stdout))
        try:
            yield route
        finally:
            discarding.cancel()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        local.unlink(missing_ok=True)
        assert process.stdin is not None
        process.stdin.close()
        await process.wait()


def _new_socket_file() -> Path:
    """It also removes those of controllers that were killed."""
    for file in private_folder().glob("docker-*-*.sock"):
        if (pid := file.name.split("-")[1]).isdigit() and not psutil.pid_exists(int(pid)):
            file.unlink(missing_ok=True)
    return private_folder() / f"docker-{os.getpid()}-{secrets.token_hex(4)}.sock"


async def _discard(output: asyncio.StreamReader) -> None:
    while await output.read(1 << 16):
        pass


async def _greeting(output: asyncio.StreamReader, login: str, path: str, local: Path) -> Route:
    host, said = host_of(login), ""
    while not (line := (await output.readline()).decode(errors="replace")).startswith(_GREETING):
        if not line:
            raise _failure(said, login)
        said += line
    _, state, uid, gid, user, *connection = line.split()
    if state != "usable":
        raise socket_problem(path, str(host), user, is_absent=state == "absent")
    return Route(local, connection[2] if len(connection) == 4 else None, int(uid), int(gid))


def socket_problem(path: str, host: str, user: str, *, is_absent: bool) -> EngineError:
    if is_absent:
        return EngineError(
            f"{host} has no Docker socket at {path}. Install Docker Engine there and start it, or "
            "end the address with the path of its socket, or of Podman's.",
            code="no-docker",
        )
    return EngineError(
        f"{user} may not use Docker on {host}. Run `sudo usermod -aG docker {user}` there.",
        code="no-docker",
    )


def _failure(said: str, login: str) -> EngineError:
    names = {"host": host_of(login), "ssh": f"ssh {login}"}
    for sign, code, message in _CAUSES:
        if sign in said:
            return EngineError(message.format(**names), code=code)
    last = re.sub(r"^ssh: ", "", (said.strip().splitlines() or ["it closed the connection"])[-1])
    return EngineError(
        f"Cannot reach {names['host']} by SSH: {last.rstrip('.')}. Check the address, and that "
        f"`{names['ssh']}` works.",
        code="node-unreachable",
    )
