"""A session's outputs, wherever they are at the moment: with its members, or kept here."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from aliquot.control.inventory import Inventory
from aliquot.control.session_files import SessionFiles
from aliquot.db.records import SessionRecord
from aliquot.engines.content import content_of, no_content
from aliquot.engines.protocol import Stamp
from aliquot.engines.stamps import stamps_in
from aliquot.model.errors import Conflict, NotFound
from aliquot.model.files import NO_RESULT
from aliquot.model.states import Reason, State

_SETTLING = 0.3
_SMALL = 16 << 20
"""Up to this size a file is sent even as it is written, since a log never comes to rest."""


@dataclass(frozen=True)
class OutputFile:
    member: str
    path: str
    stamp: Stamp | None
    """None for a file that is not known to be an output."""
    source: Callable[[], AsyncGenerator[bytes, None]]

    def read(self) -> AsyncGenerator[bytes, None]:
        return no_content() if self.stamp and self.stamp.link else self.source()


class Outputs:
    def __init__(self, inventory: Inventory, files: SessionFiles) -> None:
        self._inventory, self._files = inventory, files

    def result(self, record: SessionRecord, host: str, attempt: int | None) -> Path:
        attempt = attempt or record.attempt
        if attempt == record.attempt and not record.state.ended:
            raise Conflict(f"{record.spec.name} is {record.state}. Its result comes when it ends.")
        if not (path := self._files.result_file(record.id, attempt, host)).is_file():
            raise NotFound(f"{host} of {record.spec.name} has left no result.", code=NO_RESULT)
        return path

    async def of(
        self,
        record: SessionRecord,
        host: str,
        attempt: int | None,
        below: str,
        known: Mapping[str, int],
    ) -> list[OutputFile]:
        """Those at or below a path, except in the versions whose times are `known`."""

        def wanted(found: Mapping[str, Stamp]) -> dict[str, Stamp]:
            return {
                name: stamp
                for name, stamp in found.items()
                if known.get(name) != stamp.modified and PurePosixPath(name).is_relative_to(below)
            }

        if attempt and attempt > record.attempt:
            raise NotFound(f"{record.spec.name} has no attempt {attempt}.")
        if record.state is State.RUNNING and attempt in (None, record.attempt):
            if record.reason is Reason.NODE_UNREACHABLE:
                raise Conflict(str(record.message), code=record.reason)
            member = next(each for each in record.members if each.host == host)
            engine, ref = self._inventory.locate(record, member)
            if found := wanted(await engine.changed_files(ref)):
                await asyncio.sleep(_SETTLING)  # What is still being written is for another time.
                found = {
                    name: stamp
                    for name, stamp in wanted(await engine.changed_files(ref)).items()
                    if stamp == found.get(name) or (name in found and stamp.size <= _SMALL)
                }
            names: Mapping[str, Stamp | None] = found or ({below: None} if below else {})
            return [
                OutputFile(host, name, stamp, partial(engine.get_file, ref, name))
                for name, stamp in sorted(names.items())
            ]
        folder = self._files.latest_outputs(record.id, attempt or record.attempt, host)
        kept = await asyncio.to_thread(stamps_in, folder) if folder else {}
        return [
            OutputFile(host, name, stamp, partial(content_of, Path(folder or "", name)))
            for name, stamp in wanted(kept).items()
        ]
