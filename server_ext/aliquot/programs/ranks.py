"""Keeps a kernel for each of the member's ranks, and connects them to the notebook.

The notebook asks, for some `ranks`, to `run` code, to `interrupt` it, `where` it is, or to `end`.
Each answer names its `rank`, and is `ready`, `output`, `value`, `done`, `where` or `died`.
"""

from __future__ import annotations

import asyncio
import json
import os
import re
import socket
import sys
from collections.abc import Coroutine, Mapping
from contextlib import closing, suppress
from typing import Any

from . import parcel, world
from .channel import Message
from .frames import Header
from .kernel import Died, Kernel, ipykernel
from .line import Line
from .outlet import Outlet

_TICK = 0.1
_TICKS_TO_A_BEAT = 10
_GREETING_TIME = 30
_ANSWER_TIME = 1.5


class Rank:
    def __init__(self, number: int, variables: Mapping[str, str], line: Line) -> None:
        self._number, self._variables, self._line = number, variables, line
        self._kernel = Kernel(self._take)
        self._outlet = Outlet(number, int(variables["WORLD_SIZE"]))
        self._traceback: list[str] = []
        self._is_running = self._is_quiet = False

    async def live(self) -> None:
        ours, theirs = socket.socketpair()
        self._answers, self._questions = await asyncio.open_connection(sock=ours)
        setup = f"__import__('{parcel.PACKAGE}.rank').rank.begin({theirs.fileno()})"
        command = ipykernel(prefers_parcel=True)
        try:
            with theirs:
                await self._kernel.start(command, self._variables, [theirs.fileno()])
            reply = await self._kernel.run(setup, silent=True)
            if reply["status"] != "ok":
                raise Died(f"could not be set up: {reply['ename']}: {reply['evalue']}")
            self._say("ready")
            raise await self._kernel.death
        except Died as death:
            self._flush(is_end=True)
            print(f"Rank {self._number} {death}", file=sys.stderr)
            self._say("died", how=str(death))

    async def run(self, request: Header, data: bytes) -> None:
        self._outlet.begin()
        # IPython looks for the semicolon in its history, which ranks do not keep.
        self._is_quiet = bool(re.search(r";\s*(#.*)?$", request["code"].rstrip()[-200:]))
        self._traceback, self._is_running = [], True
        self._ticking = asyncio.get_running_loop().call_later(_TICK, self._tick, 1)
        try:
            reply = await self._kernel.run(request["code"], data, silent=request["silent"])
        except Died:
            return
        finally:
            self._is_running = False
            self._ticking.cancel()
        self._flush(is_end=True)
        error = None
        if reply["status"] != "ok":
            error = {"name": reply.get("ename", "Error"), "text": reply.get("evalue", "")}
            print(f"[{self._number}] {error['name']}: {error['text']}", file=sys.stderr)
        self._say("done", error=error and error | {"traceback": self._traceback})

    async def interrupt(self, _request: Header, _data: bytes) -> None:
        if self._is_running:
            self._kernel.interrupt()

    async def end(self, _request: Header, _data: bytes) -> None:
        await self._kernel.stop()

    async def where(self, _request: Header, _data: bytes) -> None:
        """A rank that holds its interpreter's lock answers late, so the last answer counts."""
        self._questions.write(b"?")
        with suppress(asyncio.TimeoutError, OSError, IndexError):
            answers = await asyncio.wait_for(self._answers.read(1 << 16), _ANSWER_TIME)
            return self._say("where", **json.loads(answers.splitlines()[-1]))
        return self._say("where", line="", collective=False)

    def _tick(self, count: int) -> None:
        self._ticking = asyncio.get_running_loop().call_later(_TICK, self._tick, count + 1)
        self._flush()
        if count % _TICKS_TO_A_BEAT == 0 and self._line.is_connected:
            self._line.send({})  # Or the controller would take a quiet cell for idleness.

    def _take(self, message: Message) -> None:
        if message["type"] == "error":
            self._traceback = message["content"]["traceback"]
        elif message["type"] == "aliquot_value":
            self._say("value", message["buffers"][0])
        elif not (message["type"] == "execute_result" and self._is_quiet):
            self._outlet.take(message["type"], message["content"])

    def _flush(self, *, is_end: bool = False) -> None:
        if outputs := self._outlet.flush(is_end=is_end):
            self._say("output", outputs=outputs)

    def _say(self, what: str, body: bytes = b"", /, **more: object) -> None:
        self._line.send({"is": what, "rank": self._number, **more}, body)


class Member:
    def __init__(self) -> None:
        settings = parcel.settings()
        self._line = Line(settings["key"])
        self._ranks = {
            number: Rank(number, variables, self._line)
            for number, variables in world.own_ranks(settings["per_member"]).items()
        }
        self._tasks: set[asyncio.Task[None]] = set()
        self._connection: asyncio.StreamWriter | None = None

    async def serve(self) -> None:
        """Also once its ranks have died: the session holds its grant for a restart."""
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        await asyncio.start_server(self._accept, "127.0.0.1", int(os.environ["ALIQUOT_PORT"]))
        self._line.send({"is": "member", "ranks": list(self._ranks)})
        for rank in self._ranks.values():
            self._begin(rank.live())
        await self._failure

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.TimeoutError):
            await asyncio.wait_for(self._greet(reader, writer), _GREETING_TIME)
            while (data := await reader.read(1 << 18)) and self._connection is writer:
                for request, body in self._line.feed(data):
                    for number in self._ranks.keys() & request["ranks"]:
                        self._begin(getattr(self._ranks[number], request["do"])(request, body))
        if self._connection is writer:
            self._line.hang_up()

    async def _greet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await self._line.answer(reader.readexactly, writer.write)
        if self._connection:
            self._connection.transport.abort()
        self._connection = writer

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        """A fault of ours ends the member, rather than leave the notebook waiting."""
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._failure.done():
            self._failure.set_exception(error)


def main() -> None:
    # Once glibc has seen a block this large freed, asyncio's reads stop costing an mmap each.
    bytearray(1 << 20)
    asyncio.run(Member().serve())
