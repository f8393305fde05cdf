"""Reaching into a session's members: their output, signals, commands and ports."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path

from aliquot.control.inventory import Inventory
from aliquot.control.sessions import Sessions
from aliquot.control.views import pruning_note
from aliquot.db.records import SessionRecord
from aliquot.engines.protocol import Engine, Exec, MemberRef
from aliquot.model.errors import Conflict, NotFound, quoted, suggestion
from aliquot.model.frames import Output
from aliquot.model.requests import ExecRequest
from aliquot.model.states import State


class Members:
    """Its callers get a record from `Sessions.find`, which has authorised them."""

    def __init__(self, sessions: Sessions, inventory: Inventory) -> None:
        self._sessions = sessions
        self._inventory = inventory

    def running(self, record: SessionRecord, host: str | None = None) -> tuple[Engine, MemberRef]:
        if record.state is not State.RUNNING:
            why = f" {record.message}" if record.message else ""
            raise Conflict(f"{record.spec.name} is {record.state}, not running.{why}")
        return self._inventory.locate(record, record.members[self.rank(record, host)])

    async def signal(self, record: SessionRecord, name: str) -> None:
        """To every member that still runs."""
        self.running(record)
        located = [self._inventory.locate(record, member) for member in record.members]
        errors = await asyncio.gather(
            *(engine.signal(ref, name) for engine, ref in located), return_exceptions=True
        )
        if all(errors) and errors[0]:
            raise errors[0]

    async def exec(self, record: SessionRecord, request: ExecRequest) -> Exec:
        engine, ref = self.running(record, request.member)
        return await engine.exec(ref, request.command, request.terminal)

    async def edit_files(self, record: SessionRecord, bundle: Path) -> None:
        self.running(record)
        for engine, ref in (self._inventory.locate(record, each) for each in record.members):
            await engine.edit_files(ref, bundle)

    async def connect(
        self, record: SessionRecord, port: str | int, host: str | None = None
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        engine, ref = self.running(record, host)
        return await engine.connect(ref, port)

    def output(
        self,
        record: SessionRecord,
        attempt: int | None,
        host: str | None,
        after: int,
        tail: int | None,
        follow: bool,
    ) -> AsyncGenerator[Output, None]:
        if record.pruned_at:
            raise NotFound(pruning_note(record.pruned_at), code="pruned")
        if attempt and attempt > record.attempt:
            raise NotFound(
                f"{record.spec.name} has no attempt {attempt}; it is on {record.attempt}."
            )
        rank = self.rank(record, host)
        return self._output(record.id, attempt or record.attempt, rank, after, tail, follow)

    def rank(self, record: SessionRecord, host: str | None) -> int:
        hosts = record.spec.layout.hosts
        if host and host not in hosts:
            raise NotFound(
                f"{record.spec.name} has no member {quoted(host)}. {suggestion(host, hosts)}"
            )
        return hosts.index(host) if host else 0

    async def _output(
        self, session_id: str, attempt: int, rank: int, after: int, tail: int | None, follow: bool
    ) -> AsyncGenerator[Output, None]:
        """Following goes on through the queue, and a kernel's restarts, until the attempt ends."""
        while True:
            changed = self._sessions.changed
            record = self._sessions.get(session_id)
            is_over = record.state.ended or record.attempt > attempt
            if record.attempt > attempt:
                record = self._sessions.store.attempt_of(record, attempt)
            if record.members:
                engine, ref = self._inventory.locate(record, record.members[rank])
                pieces = engine.logs(ref, after=after, tail=tail, follow=follow)
                async with aclosing(pieces):
                    async for piece in pieces:
                        after, tail = piece.cursor, None
                        yield piece
            if is_over or not follow:
                return
            await changed.wait()
