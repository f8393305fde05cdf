"""Shells and commands, as sshd runs them.

When its client goes, a command's streams are closed, and it is sent no signal but a terminal's
hang-up. Editors rely on that, to leave a server for their next connection.
"""

import asyncio
import fcntl
import os
import shutil
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from io import FileIO

from asyncssh import (
    BreakReceived,
    Error,
    SignalReceived,
    SSHServerProcess,
    SSHWriter,
    TerminalSizeChanged,
)

from aliquot.node.linux import first_variables

_CHUNK = 1 << 16
_CANNOT_RUN = 127

Client = SSHServerProcess[bytes]


async def run(client: Client) -> None:
    running = asyncio.create_task(_run(client))
    try:
        await client.wait_closed()
    finally:
        running.cancel()


async def _run(client: Client) -> None:
    with ExitStack() as files:
        try:
            code = await (_on_pipes if client.term_type is None else _on_terminal)(client, files)
        except OSError as error:
            code = _CANNOT_RUN
            with suppress(OSError):
                said = f"aliquot: Cannot run {error.filename or 'a shell'}: {error.strerror}.\r\n"
                client.stderr.write(said.encode(errors="replace"))
        client.exit(128 - code if code < 0 else code)


async def _on_pipes(client: Client, files: ExitStack) -> int:
    (their_input, ours), *outputs = os.pipe(), os.pipe(), os.pipe()
    stdin = _own(ours, "w", files)
    stdout, stderr = (_own(read_end, "r", files) for read_end, _ in outputs)
    exited = _start(client, [their_input, *(write_end for _, write_end in outputs)])
    async with asyncio.TaskGroup() as tasks:
        feeding = tasks.create_task(_feed(client, stdin))
        tasks.create_task(_copy(stderr, client.stderr))
        await _copy(stdout, client.stdout)
        code = await exited
        feeding.cancel()
    return code


async def _on_terminal(client: Client, files: ExitStack) -> int:
    master, slave = os.openpty()
    terminal = _own(master, "r+", files)
    _resize(terminal, *client.term_size[:2])
    exited = _start(client, [slave] * 3)
    async with asyncio.TaskGroup() as tasks:
        feeding = tasks.create_task(_feed(client, terminal))
        copying = tasks.create_task(_copy(terminal, client.stdout))
        code = await exited  # Not the end of the output: a job in the background may keep it open.
        feeding.cancel()
        copying.cancel()
    await _copy(terminal, client.stdout, waits=False)
    return code


def _start(client: Client, streams: list[int]) -> "asyncio.Future[int]":
    """Not a login shell, since `/etc/profile` would replace the member's `PATH`."""
    variables = first_variables()
    shell = variables.setdefault("SHELL", shutil.which("bash") or "/bin/sh")
    if client.term_type:
        variables["TERM"] = client.term_type
    if agent := client.channel.get_agent_path():
        variables["SSH_AUTH_SOCK"] = agent
    try:
        # Not asyncio's, which would kill it when we end.
        process = subprocess.Popen(
            [shell] if client.command is None else [shell, "-c", client.command],
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            env=variables,
            start_new_session=True,
            preexec_fn=None if client.term_type is None else _take_terminal,
        )
    finally:
        for stream in set(streams):
            os.close(stream)
    return asyncio.get_running_loop().run_in_executor(ThreadPoolExecutor(1), process.wait)


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _resize(terminal: FileIO, columns: int, rows: int) -> None:
    with suppress(termios.error, OverflowError):
        termios.tcsetwinsize(terminal, (rows, columns))


def _own(descriptor: int, mode: str, files: ExitStack) -> FileIO:
    os.set_blocking(descriptor, False)
    return files.enter_context(FileIO(descriptor, mode))


async def _feed(client: Client, file: FileIO) -> None:
    with suppress(OSError, Error):
        while data := await _next_input(client, file):
            while data := data[file.write(data) or 0 :]:
                await _ready(file, for_writing=True)
    if client.term_type is None:
        file.close()


async def _next_input(client: Client, file: FileIO) -> bytes:
    while True:
        try:
            return await client.stdin.read(_CHUNK)
        except TerminalSizeChanged as size:
            _resize(file, size.width, size.height)
        except (BreakReceived, SignalReceived):
            pass


async def _copy(file: FileIO, target: SSHWriter[bytes], *, waits: bool = True) -> None:
    with suppress(OSError, Error):  # Also how a terminal says that its other side is closed.
        while (data := file.read(_CHUNK)) != b"":
            if data:
                target.write(data)
                await target.drain()
            elif waits:
                await _ready(file)
            else:
                return


async def _ready(file: FileIO, *, for_writing: bool = False) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    (loop.add_writer if for_writing else loop.add_reader)(file, ready.set)
    try:
        await ready.wait()
    finally:
        (loop.remove_writer if for_writing else loop.remove_reader)(file)
