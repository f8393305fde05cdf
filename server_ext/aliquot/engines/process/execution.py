"""A further command inside a running member."""

import asyncio
import json
import os
import termios
from collections.abc import AsyncGenerator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from aliquot.engines.process.member_folder import MemberFolder
from aliquot.engines.protocol import EngineError
from aliquot.model.frames import Output, Stream
from aliquot.model.requests import TerminalSize

_CHUNK = 1 << 16
_KILLED = 137
_END_OF_INPUT = b"\x04"


async def _ready(readable: Iterable[int] = (), writable: Iterable[int] = ()) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    with ExitStack() as registered:
        for file in readable:
            loop.add_reader(file, ready.set)
            registered.callback(loop.remove_reader, file)
        for file in writable:
            loop.add_writer(file, ready.set)
            registered.callback(loop.remove_writer, file)
        await ready.wait()


class ProcessExec:
    """The supervisor starts the command, on pipes or a terminal whose other ends stay here."""

    def __init__(
        self,
        folder: MemberFolder,
        command: Sequence[str],
        terminal: tuple[int, int, TerminalSize] | None,
    ) -> None:
        """It takes over a terminal's two ends."""
        self._is_terminal = terminal is not None
        self._input: int | None
        if terminal:
            master, slave, size = terminal
            termios.tcsetwinsize(master, (size.rows, size.columns))
            theirs = [slave] * 3
            self._input, self._outputs = os.dup(master), {master: Stream.STDOUT}
        else:
            stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
            theirs = [stdin[0], stdout[1], stderr[1]]
            self._input = stdin[1]
            self._outputs = {stdout[0]: Stream.STDOUT, stderr[0]: Stream.STDERR}
        for file in (self._input, *self._outputs):
            os.set_blocking(file, False)
        self._reader = ThreadPoolExecutor(1, "aliquot-exec")
        """A command that splices a file into a pipe has it locked until the data has come, and
        even a non-blocking read waits for that. A lazy mount's data comes through our loop."""

        try:
            request = {"op": "exec", "command": command, "terminal": self._is_terminal}
            connection = folder.open(request, theirs)
            if connection is None:
                raise EngineError("The member is not running.")
        except BaseException:
            self._close_files()
            raise
        finally:
            for file in set(theirs):
                os.close(file)
        self._connection = connection
        self._exit_code: int | None = None

    async def write(self, data: bytes) -> None:
        if not data and not self._is_terminal:
            self._close_input()
        data = data or _END_OF_INPUT
        while data and self._input is not None:
            try:
                data = data[os.write(self._input, data) :]
            except BlockingIOError:
                await _ready(writable=[self._input])
            except OSError:
                return  # The command no longer reads.

    async def resize(self, size: TerminalSize) -> None:
        if self._is_terminal and self._input is not None:
            termios.tcsetwinsize(self._input, (size.rows, size.columns))

    async def output(self) -> AsyncGenerator[Output, None]:
        loop, open_files = asyncio.get_running_loop(), dict(self._outputs)
        while True:
            # Its exit, not the end of its pipes, ends the output: a daemon may keep those open.
            has_exited, idle = self._has_exited(), True
            for file, stream in list(open_files.items()):
                try:
                    data = await loop.run_in_executor(self._reader, os.read, file, _CHUNK)
                except BlockingIOError:
                    continue
                except OSError:
                    data = b""  # How a terminal says that its other side is closed.
                if data:
                    idle = False
                    yield Output(stream, data)
                else:
                    del open_files[file]
            if idle and has_exited:
                return
            if idle:
                await _ready(readable=[*open_files, self._connection.fileno()])

    async def wait(self) -> int:
        while not self._has_exited():
            await _ready(readable=[self._connection.fileno()])
        assert self._exit_code is not None
        return self._exit_code

    async def close(self) -> None:
        self._connection.close()
        self._close_files()

    def _has_exited(self) -> bool:
        if self._exit_code is None:
            with suppress(BlockingIOError):
                try:
                    reply = self._connection.recv(_CHUNK)
                except ConnectionError:
                    reply = b""
                self._exit_code = json.loads(reply)["exit_code"] if reply else _KILLED
        return self._exit_code is not None

    def _close_input(self) -> None:
        if self._input is not None:
            os.close(self._input)
            self._input = None

    def _close_files(self) -> None:
        self._close_input()
        while self._outputs:
            self._reader.submit(os.close, self._outputs.popitem()[0])
        self._reader.shutdown(wait=False)
