"""The working folders and inputs that go to members, and the outputs and results they leave."""

import asyncio
import logging
import os
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from contextlib import aclosing, suppress
from pathlib import Path

from aliquot.db.records import SessionRecord
from aliquot.engines.content import no_content
from aliquot.engines.protocol import Disconnected, Engine, EngineError, MemberRef, NodeLost, Stamp
from aliquot.engines.stamps import impress, stamp_of
from aliquot.model.errors import InvalidInput, TooLarge, Unavailable
from aliquot.model.files import is_inside
from aliquot.model.quantities import format_size

log = logging.getLogger("aliquot")

_UNCLAIMED_FOR = 600
_AT_ONCE = 16
_LOSSES = "aliquot-lost-outputs.txt"


def _note_loss(folder: Path, message: str) -> None:
    """Among the outputs, where whoever misses the file will look."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOSSES).open("a", errors="replace") as file:
        print(message, file=file)


class SessionFiles:
    def __init__(self, state: Path, workdir_limit: int) -> None:
        self._bundles, self._outputs = state / "bundles", state / "outputs"
        self._results, self._drafts = state / "results", state / "drafts"
        self._limit = workdir_limit
        self.needed_later: Callable[[], Iterable[str | None]] = tuple
        """Uploads to keep, though no session has them now."""
        for folder in (self._bundles, self._drafts):
            folder.mkdir(exist_ok=True)
        for draft in self._drafts.iterdir():
            draft.unlink()

    async def add_bundle(self, chunks: AsyncIterable[bytes]) -> str:
        bundle_id = secrets.token_hex(16)
        # A tar file is larger than its content, by up to 2 KiB for each file.
        await self._write(self._bundles / bundle_id, chunks, 2 * self._limit + (64 << 20))
        return bundle_id

    def bundle(self, bundle_id: str) -> Path:
        if not (path := self._bundles / bundle_id).is_file():
            raise InvalidInput("What was uploaded for it is not there. Submit it again.")
        return path

    def remove_unused_bundles(self, live: Iterable[SessionRecord]) -> None:
        used = {each for record in live for each in (record.spec.bundle, record.spec.input)}
        used.update(self.needed_later())
        with suppress(OSError):
            for path in self._bundles.iterdir():
                if path.name not in used and time.time() - path.stat().st_mtime > _UNCLAIMED_FOR:
                    path.unlink()

    def outputs_folder(self, session_id: str, attempt: int, host: str) -> Path:
        return self._outputs / session_id / str(attempt) / host

    def latest_outputs(self, session_id: str, attempt: int, host: str) -> Path | None:
        """Of that attempt or an earlier one. Each begins with those before it, so it has all."""
        folders = (self.outputs_folder(session_id, n, host) for n in range(attempt, 0, -1))
        return next(filter(Path.is_dir, folders), None)

    def result_file(self, session_id: str, attempt: int, host: str) -> Path:
        return self._results / session_id / str(attempt) / host

    async def keep_outputs(self, engine: Engine, ref: MemberRef) -> None:
        """Before its teardown. It goes on where it was cut off; for a lost node, on its return."""
        folder = self.outputs_folder(ref.session, ref.attempt, ref.host)
        while True:
            try:
                left = list((await engine.changed_files(ref)).items())
                workers = (self._fetch(engine, ref, folder, left) for _ in left[:_AT_ONCE])
                for outcome in await asyncio.gather(*workers, return_exceptions=True):
                    if outcome:
                        raise outcome
                return await self._keep_result(engine, ref)
            except NodeLost:
                return None
            except Disconnected:
                await asyncio.sleep(1)

    async def _keep_result(self, engine: Engine, ref: MemberRef) -> None:
        async def whole(first: bytes) -> AsyncGenerator[bytes, None]:
            yield first
            async for chunk in chunks:
                yield chunk

        async with aclosing(engine.get_result(ref)) as chunks:
            try:
                if first := await anext(chunks, None):
                    path = self.result_file(ref.session, ref.attempt, ref.host)
                    await self._write(path, whole(first))
            except (Disconnected, NodeLost):
                raise
            except EngineError as error:
                log.error("The result of %s cannot be kept. %s", ref.id, error)

    async def _fetch(
        self, engine: Engine, ref: MemberRef, folder: Path, left: list[tuple[str, Stamp]]
    ) -> None:
        while left:
            name, stamp = left.pop()
            path = folder / name
            if not is_inside(name) or (stamp_of(path) or ())[:2] == stamp[:2]:
                continue
            try:
                source = no_content() if stamp.link else engine.get_file(ref, name)
                async with aclosing(source) as chunks:
                    await self._write(path, chunks, stamp=stamp)
            except (Disconnected, NodeLost):
                raise
            except EngineError as error:
                log.error("An output of %s cannot be kept. %s", ref.id, error)
                _note_loss(folder, error.message)

    async def _write(
        self,
        path: Path,
        chunks: AsyncIterable[bytes],
        limit: int | None = None,
        stamp: Stamp | None = None,
    ) -> None:
        draft = self._drafts / secrets.token_hex(8)
        try:
            with draft.open("wb") as file:
                async for chunk in chunks:
                    if limit and file.tell() > limit:
                        raise TooLarge(
                            f"At most {format_size(self._limit)} can be sent along. Put the data "
                            "in a vfolder, or raise workdir_limit."
                        )
                    await asyncio.to_thread(file.write, chunk)
                file.flush()
                await asyncio.to_thread(os.fsync, file.fileno())
            if stamp:
                impress(draft, stamp)
            # A member chooses its outputs' names, and where the links among them lead.
            if any(each.is_symlink() for each in path.parents if self._outputs in each.parents):
                raise EngineError(f"{path.name!r} lies behind a link.")
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(path)
        except OSError as error:
            raise Unavailable(f"Cannot write to {self._drafts.parent}: {error.strerror}.") from None
        finally:
            draft.unlink(missing_ok=True)
