"""One Jupyter kernel, as a child process."""

from __future__ import annotations

import asyncio
import os
import secrets
import signal
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from . import parcel, world
from .channel import Channel, Message, write_connection_file

_QUIET_DEBUGGER = {"PYDEVD_DISABLE_FILE_VALIDATION": "1"}
_TO_EXIT = 5
_LAST_WORDS = 2000
_LONGEST_FOLDER = 70
"""A socket's path has about 100 bytes."""


def ipykernel(*, prefers_parcel: bool) -> list[str]:
    """Its command. One that exchanges pickles must prefer the parcel's cloudpickle to its own."""
    add = "insert(0, " if prefers_parcel else "append("
    launch = (
        f"import sys; sys.path = [*filter(None, sys.path)]; sys.path.{add}{parcel.path()!r}); "
        "from ipykernel.kernelapp import launch_new_instance; launch_new_instance()"
    )
    return [
        *(sys.executable, "-c", launch, "-f", "{connection_file}"),
        "--HistoryManager.enabled=False",
        "--InteractiveShell.display_page=True",
        f"--IPKernelApp.outstream_class={parcel.PACKAGE}.streams.Stream",
        "--Kernel._execute_sleep=0",  # It keeps output ahead of the reply. We wait for both.
    ]


class Died(Exception):
    """Its text says how, and follows the kernel's name."""


class Kernel:
    def __init__(self, on_output: Callable[[Message], None]) -> None:
        self._on_output = on_output
        self._last_words = b""
        self._request: _Request | None = None
        self._has_begun = self._wants_interrupt = False

    async def start(
        self, command: Sequence[str], variables: Mapping[str, str], files: Sequence[int] = ()
    ) -> None:
        """ipykernel gets sockets in a private folder, which no other account can listen to."""
        parent = min(tempfile.gettempdir(), "/tmp", key=lambda path: len(path) > _LONGEST_FOLDER)
        with tempfile.TemporaryDirectory(prefix="aliquot-", dir=parent) as folder:
            is_ipykernel = "ipykernel" in " ".join(command)
            transport, ip = ("ipc", f"{folder}/k") if is_ipykernel else ("tcp", "127.0.0.1")
            file, key = f"{folder}/kernel.json", secrets.token_hex(16).encode()
            ports: Any = write_connection_file(file, ip=ip, transport=transport, key=key)[1]
            await self._spawn(
                [part.replace("{connection_file}", file) for part in command], variables, files
            )
            address = f"ipc://{ip}-" if is_ipykernel else f"tcp://{ip}:"
            self._shell, self._control, self._iopub = (
                Channel(name, f"{address}{ports[name + '_port']}", key, self._take)
                for name in ("shell", "control", "iopub")
            )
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
        self._control.send("shutdown_request", {"restart": False})
        await asyncio.wait([self.death], timeout=_TO_EXIT)

    async def _spawn(
        self, command: Sequence[str], variables: Mapping[str, str], files: Sequence[int]
    ) -> None:
        read_end, write_end = os.pipe()
        asyncio.get_running_loop().add_reader(read_end, self._overhear, read_end)
        try:
            self._process = await asyncio.create_subprocess_exec(
                *command,
                env={**variables, **_QUIET_DEBUGGER, "JPY_PARENT_PID": str(os.getpid())},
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
        death = Died(f"{world.how_it_ended(code)}.\n{words}".strip())
        if self._request and not self._request.outcome.done():
            self._request.outcome.set_exception(death)
        return death

    async def _ask(
        self, kind: str, content: Message, data: bytes = b"", *, until: str, then: float
    ) -> Message | None:
        """Waits for `until`, and `then` so long for the other of the reply and being idle."""
        if self.death.done():
            raise self.death.result()
        self._last_words = self._last_words if kind == "kernel_info_request" else b""
        self._request = request = _Request(self._shell.send(kind, content, data), until, then)
        return await request.outcome

    def _take(self, kind: str, parent: str | None, content: Message, buffers: list[bytes]) -> None:
        request = self._request if self._request and self._request.id == parent else None
        if kind == "execute_input":
            self._has_begun = True
            if self._wants_interrupt:
                self.interrupt()
        elif kind != "status" and not kind.endswith("_reply"):
            self._on_output({"type": kind, "content": content, "buffers": buffers})
        elif request:
            request.note(content["execution_state"] if kind == "status" else "reply", content)


class _Request:
    def __init__(self, message_id: str, until: str, then: float) -> None:
        self.id, self._until, self._then = message_id, until, then
        self.outcome: asyncio.Future[Message | None] = asyncio.get_running_loop().create_future()
        self._seen: dict[str, Message] = {}

    def note(self, step: str, content: Message) -> None:
        self._seen[step] = content
        if {"reply", "idle"} <= self._seen.keys():
            self._end(self._seen["reply"])
        elif step == self._until:
            asyncio.get_running_loop().call_later(self._then, self._end, None)

    def _end(self, reply: Message | None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(reply)
