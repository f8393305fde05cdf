"""One Jupyter kernel, as a child process."""

from __future__ import annotations

import asyncio
import json
import os
import secrets
import signal
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from . import world

try:
    import zmq
    import zmq.asyncio
    from jupyter_client.connect import write_connection_file
    from jupyter_client.session import Session
except ImportError:
    sys.exit(f"{sys.executable} has no ipykernel, which runs cells. Install it there.")

Message = dict[str, Any]

IPYKERNEL = (
    *(sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"),
    "--HistoryManager.enabled=False",
    "--InteractiveShell.display_page=True",
)

_LAST_WORDS = 2000
_LONGEST_FOLDER = 70
"""A socket's path has about 100 bytes."""
_FAIR_SHARE = 20
"""So many messages, and then the other kernels get a turn."""


class Died(Exception):
    """Its text says how, and follows the kernel's name."""


class Kernel:
    def __init__(self, on_output: Callable[[Message], None]) -> None:
        self._on_output = on_output
        self._session = Session(key=secrets.token_hex(16).encode())
        self._last_words = b""
        self._awaited: dict[tuple[str, str], asyncio.Future[Message]] = {}
        self._has_begun = self._wants_interrupt = False

    async def start(
        self, command: Sequence[str], variables: Mapping[str, str], files: Sequence[int] = ()
    ) -> None:
        """ipykernel gets sockets in a private folder, which no other account can listen to."""
        parent = min(tempfile.gettempdir(), "/tmp", key=lambda path: len(path) > _LONGEST_FOLDER)
        with tempfile.TemporaryDirectory(prefix="aliquot-", dir=parent) as folder:
            is_ipykernel = any("ipykernel" in part for part in command)
            transport, ip = ("ipc", f"{folder}/k") if is_ipykernel else ("tcp", "127.0.0.1")
            file, info = write_connection_file(
                f"{folder}/kernel.json", ip=ip, transport=transport, key=self._session.key
            )
            await self._spawn(
                [part.replace("{connection_file}", file) for part in command], variables, files
            )
            address = f"ipc://{ip}-" if is_ipykernel else f"tcp://{ip}:"
            self._shell = self._connect(zmq.DEALER, f"{address}{info['shell_port']}")
            self._control = self._connect(zmq.DEALER, f"{address}{info['control_port']}")
            iopub = self._connect(zmq.SUB, f"{address}{info['iopub_port']}")
            iopub.subscribe(b"")
            self._readers = [asyncio.create_task(self._read(each)) for each in (self._shell, iopub)]
            # What it publishes before our subscription has arrived is lost.
            while not await self._ask("kernel_info_request", {}, until="reply", then=0.2):
                pass

    async def run(
        self, code: str, data: bytes = b"", *, silent: bool = False, is_kept: bool = False
    ) -> Message:
        """Returns the content of the reply, once all the output has been passed on.

        `is_kept` numbers the cell, and keeps its value in `Out`.
        """
        self._has_begun = self._wants_interrupt = False
        content = {"code": code, "silent": silent, "store_history": is_kept, "user_expressions": {}}
        content |= {"allow_stdin": False, "stop_on_error": False}
        # An interrupt that meets the kernel's own code leaves the request without a reply.
        interrupted = {"status": "error", "ename": "KeyboardInterrupt", "evalue": ""}
        return (
            await self._ask("execute_request", content, data, until="idle", then=2) or interrupted
        )

    def interrupt(self) -> None:
        """A kernel ignores the signal until it has begun the cell."""
        self._wants_interrupt = not self._has_begun
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGINT)

    async def stop(self) -> None:
        """In a way that lets it close its files."""
        request = self._session.msg("shutdown_request", {"restart": False})
        await self._control.send_multipart(self._session.serialize(request))
        await asyncio.wait([self.death], timeout=10)

    async def _spawn(
        self, command: Sequence[str], variables: Mapping[str, str], files: Sequence[int]
    ) -> None:
        read_end, write_end = os.pipe()
        asyncio.get_running_loop().add_reader(read_end, self._overhear, read_end)
        try:
            self._process = await asyncio.create_subprocess_exec(
                *command,
                env={**variables, "JPY_PARENT_PID": str(os.getpid())},
                stdout=write_end,
                stderr=write_end,
                pass_fds=files,
                start_new_session=True,
            )
        except OSError as error:
            raise Died(f"cannot be started: {error}.") from None
        finally:
            os.close(write_end)
        self.death = asyncio.create_task(self._until_dead())

    def _overhear(self, pipe: int) -> None:
        """It publishes all this too, as long as it lives."""
        if data := os.read(pipe, 1 << 16):
            self._last_words = (self._last_words + data)[-_LAST_WORDS:]
        else:
            asyncio.get_running_loop().remove_reader(pipe)
            os.close(pipe)

    async def _until_dead(self) -> Died:
        code = await self._process.wait()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)  # Its workers would hold its sockets open.
        await asyncio.sleep(0.05)  # Its last output is still on the way.
        words = self._last_words.decode(errors="replace").strip()
        return Died(f"{world.how_it_ended(code)}.\n{words}".strip())

    def _connect(self, kind: int, address: str) -> zmq.asyncio.Socket:
        socket = zmq.asyncio.Context.instance().socket(kind)
        socket.rcvhwm = socket.linger = 0  # With a limit, a flood would lose the end of a cell.
        socket.reconnect_ivl = 20
        socket.connect(address)
        return socket

    async def _ask(
        self, kind: str, content: Message, data: bytes = b"", *, until: str, then: float
    ) -> Message | None:
        """Waits for `until`, and `then` so long for the other of the reply and being idle."""
        message, loop = self._session.msg(kind, content), asyncio.get_running_loop()
        ends = {name: loop.create_future() for name in ("reply", "idle")}
        self._awaited = {(message["msg_id"], name): end for name, end in ends.items()}
        self._last_words = self._last_words if kind == "kernel_info_request" else b""
        parts = [*self._session.serialize(message), *([data] if data else [])]
        await self._shell.send_multipart(parts, copy=not data)
        await asyncio.wait([ends[until], self.death], return_when=asyncio.FIRST_COMPLETED)
        if not ends[until].done():
            raise self.death.result()
        if others := [end for end in ends.values() if not end.done()]:
            await asyncio.wait(others, timeout=then)
        return ends["reply"].result() if all(end.done() for end in ends.values()) else None

    async def _read(self, socket: zmq.asyncio.Socket) -> None:
        while True:
            for _ in range(_FAIR_SHARE):
                parts = await socket.recv_multipart()
                self._take(parts[parts.index(b"<IDS|MSG>") + 1 :])
            await asyncio.sleep(0)

    def _take(self, parts: list[bytes]) -> None:
        """`Session.deserialize` would take several times as long, mostly to parse dates."""
        if parts[0] != self._session.sign(parts[1:5]):
            return
        header, parent, _, content = (json.loads(p.decode(errors="replace")) for p in parts[1:5])
        kind, end = header["msg_type"], None
        if kind.endswith("_reply"):
            end = "reply"
        elif kind == "status":
            end = content["execution_state"]
        elif kind == "execute_input":
            self._has_begun = True
            if self._wants_interrupt:
                self.interrupt()
        else:
            self._on_output({"type": kind, "content": content, "buffers": parts[5:]})
        if future := self._awaited.pop((parent.get("msg_id"), end or ""), None):
            future.set_result(content)
