"""A Jupyter server's Aliquot kernels: ending them with it, and getting them back after a crash."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from jupyter_server.serverapp import ServerApp

from aliquot.client.api import Api
from aliquot.client.connection import Connection
from aliquot.client.home import Home
from aliquot.model.errors import AliquotError, NotFound
from aliquot.notebook import kernelspecs
from aliquot.notebook.provisioner import AliquotProvisioner, Claim
from aliquot.server.kernels import pending
from aliquot.server.kernels.channels import patient
from aliquot.server.kernels.claims import ClaimFile, Document, Kept


class KernelKeeper:
    """Implements the provisioner's `Keeper`."""

    def __init__(self, app: ServerApp, home: Home, connect: Callable[[], Connection]) -> None:
        self.connect = connect
        self.kernelspec_folder = home.kernelspecs
        self._claim_folder = home.state / "kernels"
        self._app = app
        self._home = home
        self._manager = cast(Any, app.kernel_manager)
        self._claims: dict[str, ClaimFile] = {}
        self._tasks: set[asyncio.Task[None]] = set()

        self._manager.aliquot_keeper = self
        pending.allow_queueing(self._manager)
        self._manager.kernel_spec_manager.kernel_dirs.append(str(self.kernelspec_folder))
        settings = app.web_app.settings
        setting = "kernel_websocket_connection_class"
        settings[setting] = patient(settings[setting])
        for method in ("save_session", "update_session", "delete_session"):
            setattr(app.session_manager, method, self._noting(getattr(app.session_manager, method)))

    def claim_for(self, kernel_id: str) -> Claim | None:
        file = self._claims.get(kernel_id)
        return Claim(file.kept.session_id, file.kept.keys) if file and file.kept else None

    def claimed(self, kernel_id: str, claim: Claim) -> None:
        name = self._manager.get_kernel(kernel_id).kernel_name
        with suppress(OSError):
            os.utime(self.kernelspec_folder / name)  # Recently used, so it is kept.
        self._home.create()
        if file := ClaimFile.take(self._claim_folder / kernel_id):
            self._claims[kernel_id] = file
            file.write(Kept(kernel_name=name, root_dir=self._app.root_dir, **vars(claim)))
            self._spawn(self._note_documents())

    def ended(self, kernel_id: str, after: float = 0) -> None:
        loop = self._app.io_loop
        loop.add_callback(loop.call_later, after, self._close, kernel_id)

    def found_busy(self, kernel_id: str, answer: Awaitable[None]) -> None:
        self._spawn(pending.busy_until(self._manager.get_kernel(kernel_id), answer))

    def released(self, kernel_id: str, *, is_over: bool) -> None:
        if file := self._claims.pop(kernel_id, None):
            (file.delete if is_over else file.leave)()

    def install_kernelspec(self, name: str, files: dict[str, str]) -> None:
        """Blocks. No kernelspec is dropped while a server could need it to adopt a kernel."""
        in_use = ClaimFile.kernel_names(self._claim_folder)
        kernelspecs.install(self.kernelspec_folder, name, files, keep=in_use)

    async def recover(self) -> None:
        """Needs no controller, so the notebooks have their kernels before a browser asks."""
        for file in ClaimFile.orphans(self._claim_folder):
            if file.kept is None:
                file.delete()
            elif self._is_ours(file.kept):
                await self._adopt(file, file.kept)
            else:
                self._spawn(self._leave_or_delete(file, file.kept))

    async def shut_down_kernels(self) -> None:
        ours = filter(self._provisioner, self._manager.list_kernel_ids())
        await asyncio.gather(*map(self._close, ours), return_exceptions=True)

    def _provisioner(self, kernel_id: str) -> AliquotProvisioner | None:
        return pending.provisioner_of(self._manager.get_kernel(kernel_id))

    async def _close(self, kernel_id: str) -> None:
        if kernel_id in self._manager:
            self._manager.get_kernel(kernel_id).stop_restarter()  # It is meant to stay ended.
            await pending.shut_down_fully(self._manager, kernel_id)

    def _is_ours(self, kept: Kept) -> bool:
        root = self._app.root_dir
        if not kept.documents:
            return kept.root_dir == root
        return all(Path(document.path).is_relative_to(root) for document in kept.documents)

    async def _adopt(self, file: ClaimFile, kept: Kept) -> None:
        self._claims[file.kernel_id] = file
        await self._manager.start_kernel(kernel_id=file.kernel_id, kernel_name=kept.kernel_name)
        sessions = self._app.session_manager
        for document in kept.documents:
            path = os.path.relpath(document.path, self._app.root_dir)  # noqa: ASYNC240 (no I/O)
            if not await sessions.session_exists(path):
                await sessions.save_session(
                    document.id, path, document.name, document.type, file.kernel_id
                )
                self._app.log.info("Giving %s its kernel back.", path)

    async def _leave_or_delete(self, file: ClaimFile, kept: Kept) -> None:
        """Another server may yet come for it, unless its session has ended."""
        api, is_over = Api(self.connect()), False
        try:
            is_over = (await api.session(kept.session_id)).state.ended
        except AliquotError as error:
            is_over = isinstance(error, NotFound)
        finally:
            (file.delete if is_over else file.leave)()
            await api.connection.close()

    def _noting(self, method: Callable[..., Any]) -> Callable[..., Any]:
        async def change_session(*arguments: Any, **options: Any) -> Any:
            result = await method(*arguments, **options)
            await self._note_documents()
            return result

        return change_session

    async def _note_documents(self) -> None:
        sessions = await self._app.session_manager.list_sessions() if self._claims else []
        for file in self._claims.values():
            documents = [
                Document(**session | {"path": os.path.join(self._app.root_dir, session["path"])})
                for session in sessions
                if session["kernel"]["id"] == file.kernel_id
            ]
            if documents and (provisioner := self._provisioner(file.kernel_id)):
                self._spawn(provisioner.rename(documents[0].name or ""))
            if file.kept:
                try:
                    file.write(file.kept.model_copy(update={"documents": documents}))
                except OSError as error:
                    self._app.log.warning("A kernel may not survive a crash of Jupyter: %s", error)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
