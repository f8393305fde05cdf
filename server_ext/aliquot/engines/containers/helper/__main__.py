"""Serves the controller on standard input and output.

Given a lock file, it first ends the helper that holds it, whose line may have died unnoticed.
"""

import asyncio
import fcntl
import os
import signal
import sys
from contextlib import suppress
from functools import partial

import aliquot.node.container  # noqa: F401  Members cannot write its byte code themselves.
from aliquot.engines.containers import calls
from aliquot.engines.containers.channels import Line
from aliquot.engines.containers.helper.service import Service


def take_over(path: str) -> None:
    lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        with suppress(ValueError, ProcessLookupError):
            os.kill(int(os.read(lock, 16)), signal.SIGKILL)
        fcntl.lockf(lock, fcntl.LOCK_EX)
    os.pwrite(lock, b"%-16d" % os.getpid(), 0)


async def main() -> None:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(limit=1 << 20)
    output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A driver may print.
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    writer, _ = await loop.connect_write_pipe(asyncio.Protocol, output)
    service = Service(lambda: line.open())
    line: Line = Line(reader.readexactly, writer.write, partial(calls.answer, service), 2)
    await line.run()
    await line.settle(patience=1)  # Else a command that has a pipe of ours locked blocks the exit.
    os._exit(0)  # A thread may be stuck in a driver.


if sys.argv[1:]:
    take_over(sys.argv[1])
asyncio.run(main())
