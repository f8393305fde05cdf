"""One member's folder, and the conversation with the supervisor that owns it."""

import asyncio
import json
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from aliquot.client.sockets import short_path
from aliquot.engines.process.ports import LOOPBACK
from aliquot.engines.protocol import Cause, Ending, EngineError, MemberRef, MemberStatus, Prepared
from aliquot.model.resources import Limit
from aliquot.node import status_file
from aliquot.node.linux import file_in_memory


class MemberFolder:
    def __init__(self, path: Path, open_part: Path | None = None) -> None:
        """`open_part` is for what the member itself needs, if it cannot enter `path`."""
        self.path, self.open_part = path, open_part or path
        self.files = self.open_part / "files"
        self.input = self.files / "input"
        self.result = self.open_part / "result" / "result"
        self.gpucap = self.open_part / "gpucap"
        self.vfolders = self.open_part / "vfolders"
        self.mps = path / "mps"
        """A link to the folder of the MPS daemon that the member uses."""
        self._socket = path / "supervisor.sock"
        self._errors = path / "supervisor.log"

    def as_prepared(self, ports: Mapping[str, int], controller_url: str, hostname: str) -> Prepared:
        places = map(str, (self.vfolders, self.input, self.result))
        return Prepared(LOOPBACK, ports, str(self.files), controller_url, hostname, *places)

    def read(self) -> dict[str, Any] | None:
        return status_file.read_status(str(self.path))

    def write(self, status: dict[str, Any]) -> None:
        status_file.write_status(str(self.path), status)

    def write_files(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            (self.files / name).touch(mode=0o600)
            (self.files / name).write_bytes(content)

    def supervisor_errors(self) -> str:
        with suppress(OSError):
            return self._errors.read_text(errors="replace").strip()[-500:]
        return ""

    @contextmanager
    def streams_for(self, job: dict[str, Any]) -> Iterator[tuple[int, int, int]]:
        """A supervisor's three files.

        The socket listens before the supervisor exists, so there is no moment at which a
        started member looks absent. The job holds secrets, so it travels in memory.
        """
        self._socket.unlink(missing_ok=True)
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
            short_path(self._socket) as address,
            open(file_in_memory("aliquot-job"), "w+b") as job_file,
            self._errors.open("wb") as errors,
        ):
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            job_file.write(json.dumps(job).encode())
            job_file.seek(0)
            yield job_file.fileno(), listener.fileno(), errors.fileno()

    def open(self, request: dict[str, Any], files: Sequence[int] = ()) -> socket.socket | None:
        """Send a request and return its connection, or None if the supervisor is gone."""
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        connection.setblocking(False)
        try:
            with short_path(self._socket) as address:
                connection.connect(address)
            socket.send_fds(connection, [json.dumps(request).encode()], files)
        except (FileNotFoundError, ConnectionError):
            connection.close()
            return None
        except OSError as error:
            connection.close()
            raise EngineError(f"Cannot reach the member's supervisor: {error.strerror}.") from None
        return connection

    def tell(self, **request: Any) -> bool:
        """Send a request that needs no answer. Returns whether the supervisor is there."""
        connection = self.open(request)
        if connection:
            connection.close()
        return connection is not None

    def is_supervised(self) -> bool:
        return self.tell(op="ping")

    @contextmanager
    def changes(self, *, logs: bool = False) -> Iterator["Changes"]:
        connection = self.open({"op": "watch", "logs": logs})
        try:
            yield Changes(connection)
        finally:
            if connection:
                connection.close()


class Changes:
    def __init__(self, connection: socket.socket | None) -> None:
        self._connection = connection

    async def next(self) -> bool:
        """Wait for a change. Returns False once the supervisor is gone."""
        if self._connection is None:
            return False
        try:
            if not await asyncio.get_running_loop().sock_recv(self._connection, 1):
                return False
            while self._connection.recv(1):  # Many changes need only one look.
                pass
        except BlockingIOError:
            return True
        except ConnectionError:
            pass
        return False


def member_status(status: dict[str, Any]) -> MemberStatus:
    ending = None
    if status["state"] == status_file.ENDED:
        cause = Cause(status["cause"])
        if cause is Cause.LOST and status["boot_id"] != status_file.boot_id():
            cause = Cause.REBOOTED
        ending = Ending(cause, status["exit_code"], status["detail"], status.get("ended_at"))
    limits = {name: Limit(*limit) for name, limit in status["limits"].items()}
    return MemberStatus(MemberRef(**status["ref"]), status["run"], limits, ending)
