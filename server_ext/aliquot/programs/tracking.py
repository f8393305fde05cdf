"""MLflow's tracking server, with its data in the session's vfolder.

MLflow listens on a private socket. The member's port leads there, but only for the controller,
which begins each connection with a digest of the member's token.
"""

from __future__ import annotations

import asyncio
import fcntl
import hashlib
import hmac
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from functools import partial
from importlib import metadata
from pathlib import Path

from . import parcel
from .tracking_database import Database

_MLFLOW = sys.executable, "-m", "mlflow"
_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # Its workers, which score traces, would take several times the server's memory.
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


def main() -> None:
    try:
        version = metadata.version("mlflow")
    except metadata.PackageNotFoundError:
        sys.exit(
            f"{sys.executable} has no MLflow. Install aliquot[mlflow] there, or start the server "
            "with an image or an environment that has it."
        )
    mount = next(m for m in json.loads(os.environ["ALIQUOT_MOUNTS"]) if not m["automatic"])
    folder = Path(os.environ["ALIQUOT_VFOLDERS"], mount["folder"], mount["path"])
    greeting = hashlib.sha256(os.environ.pop("ALIQUOT_TOKEN").encode()).digest()
    del os.environ["MLFLOW_RUN_CONTEXT"]
    os.environ.update({**_SETTINGS, **os.environ})

    lock = os.open(folder / "server.lock", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        sys.exit("Another MLflow server is using this vfolder. Stop it, or use another vfolder.")
    database = Database(folder)
    database.open(version, lambda: subprocess.check_call([*_MLFLOW, "db", "upgrade", database.uri]))
    with tempfile.TemporaryDirectory() as private:
        socket = os.path.join(private, "socket")
        options = {
            "--backend-store-uri": database.uri,
            "--artifacts-destination": str(folder / "artifacts"),
            "--static-prefix": parcel.settings()["prefix"],
            "--uvicorn-opts": f"--uds {shlex.quote(socket)} --no-access-log",
            "--workers": "1",
        }
        command = [*_MLFLOW, "server", *map("=".join, options.items())]
        with subprocess.Popen(command, cwd=private) as server:
            signal.signal(signal.SIGTERM, lambda *_: server.terminate())
            asyncio.run(_serve(server, socket, greeting, database))
    sys.exit(server.returncode and 1)


async def _serve(
    server: subprocess.Popen[bytes], socket: str, greeting: bytes, database: Database
) -> None:
    ended = asyncio.ensure_future(asyncio.to_thread(server.wait))
    while not (ended.done() or await _answers(socket)):
        await asyncio.wait([ended], timeout=0.1)
    port = int(os.environ["ALIQUOT_PORT"])
    with closing(await asyncio.start_server(partial(_admit, socket, greeting), "127.0.0.1", port)):
        while not ended.done():
            await asyncio.wait([ended], timeout=await asyncio.to_thread(database.save_if_changed))


async def _answers(socket: str) -> bool:
    with suppress(OSError):
        (await asyncio.open_unix_connection(socket))[1].close()
        return True
    return False


async def _admit(
    socket: str, greeting: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with closing(writer), suppress(OSError, EOFError, asyncio.TimeoutError, asyncio.CancelledError):
        said = await asyncio.wait_for(reader.readexactly(len(greeting)), 30)
        if hmac.compare_digest(said, greeting):
            far_reader, far_writer = await asyncio.open_unix_connection(socket)
            sending = asyncio.ensure_future(_pour(reader, far_writer))
            await _pour(far_reader, writer)
            sending.cancel()


async def _pour(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(1 << 18):
            writer.write(data)
            await writer.drain()
