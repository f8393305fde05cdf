"""Who is let in, and what they are offered."""

import asyncio
import os
import shutil
import signal
import socket
import threading
from contextlib import suppress
from typing import Any

import asyncssh

from aliquot.node.ssh import commands

_STDIN, _STDOUT = 0, 1
_CHUNK = 1 << 18
_LOOPBACK = "localhost", "127.0.0.1", "::1"
_CIPHERS = "aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes256-ctr"
"""Clients prefer ChaCha20, at which AsyncSSH is much slower."""


class _Forwarding(asyncssh.SSHServer):
    def connection_requested(self, *_ends: object) -> bool:
        return True

    def unix_connection_requested(self, dest_path: str) -> bool:
        return True

    def server_requested(self, listen_host: str, listen_port: int) -> bool:
        return listen_host in _LOOPBACK  # Or it would open the client's machine to a network.


class _AlreadyAuthenticated(_Forwarding):
    """Its client came by the route `exec`, with a key that may run any command here."""

    def begin_auth(self, username: str) -> bool:
        return False


class _Files(asyncssh.SFTPServer):
    def exit(self) -> None:
        """AsyncSSH would send no exit code, and `scp` takes that for a failure."""
        if self.channel.get_subsystem():
            self.channel.exit(0)


def _options(host_key: asyncssh.SSHKey) -> dict[str, Any]:
    return {
        "server_host_keys": [host_key],
        "encryption_algs": _CIPHERS,
        "gss_host": None,
        "process_factory": commands.run,
        "encoding": None,
        "line_editor": False,
        "max_sessions": None,
        "sftp_factory": _Files,
        # For clients before OpenSSH 9. It takes every command that begins with `scp`.
        "allow_scp": not shutil.which("scp"),
    }


async def serve_standard_streams() -> None:
    ours, theirs = socket.socketpair()  # AsyncSSH takes no pipes.
    threading.Thread(target=_copy_input, args=[theirs], daemon=True).start()
    output = threading.Thread(target=_copy_output, args=[theirs], daemon=True)
    output.start()
    options = _options(asyncssh.generate_private_key("ssh-ed25519"))
    with suppress(asyncssh.Error, ConnectionError):
        connection = await asyncssh.run_server(
            ours, server_factory=_AlreadyAuthenticated, **options
        )
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, connection.abort)
        await connection.wait_closed()
    await asyncio.to_thread(output.join)


async def serve_peers(key_file: str) -> None:
    key = asyncssh.read_private_key(key_file)
    acceptor = await asyncssh.listen(
        sock=socket.socket(fileno=_STDIN),
        server_factory=_Forwarding,
        authorized_client_keys=asyncssh.import_authorized_keys(key.export_public_key().decode()),
        **_options(key),
    )
    await acceptor.wait_closed()


def _copy_input(target: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(_STDIN, _CHUNK):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def _copy_output(source: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_CHUNK):
            while data:
                data = data[os.write(_STDOUT, data) :]
    with suppress(OSError):
        source.shutdown(socket.SHUT_RDWR)
