"""The sidebar's private routes that need this Jupyter server's own files."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path
from typing import Any

from jupyter_server.base.handlers import JupyterHandler
from tornado import web

from aliquot.client.api import Api
from aliquot.client.connection import Connection
from aliquot.client.working_copy import WorkingCopy
from aliquot.model.errors import Unauthenticated
from aliquot.model.validation import validated_json
from aliquot.server import jobs
from aliquot.server.bodies import BoundedBody
from aliquot.server.forwarding import authorize
from aliquot.server.repeating import repetition_of


class SidebarHandler(BoundedBody, JupyterHandler):
    async def prepare(self) -> None:  # type: ignore[override]
        await super().prepare(_redirect_to_login=False)
        if not self.current_user:
            raise Unauthenticated("Log in to Jupyter.")
        await authorize(self, "read" if self.request.method == "GET" else "execute")
        self.refuse_huge_body()


class ClientHandler(SidebarHandler):
    def initialize(self, connect: Callable[[], Connection]) -> None:
        self.connect = connect

    @property
    def root(self) -> Path:
        return Path(getattr(self.contents_manager, "root_dir", "."))


class _JobsHandler(ClientHandler):
    @web.authenticated
    async def get(self) -> None:
        """Say what a job that is `like` some session would be."""
        async with aclosing(Api(self.connect())) as api:
            session = await api.session(self.get_query_argument("like"))
        again = await asyncio.to_thread(repetition_of, session)
        await self.finish({"size": again.size, "differences": again.differences})

    @web.authenticated
    async def post(self) -> None:
        job = validated_json(jobs.Job, self.body)
        async with aclosing(Api(self.connect())) as api:
            session = await jobs.submit(api, job, self.root)
        await self.finish({"id": session.id})


class _OutputsHandler(ClientHandler):
    @web.authenticated
    async def post(self, session_id: str) -> None:
        """Bring a session's outputs to its working folder; or beside ours, if that is not here."""
        async with aclosing(Api(self.connect())) as api:
            session = await api.session(session_id)
            folder = self._folder_for(session.workdir, session.id)
            arrivals = await WorkingCopy(api, session, folder).fetch()
        count = len(arrivals.files)
        summary = f"Fetched {count} new {'file' if count == 1 else 'files'} into {folder}."
        await self.finish({"message": " ".join([summary, *arrivals.notes])})

    def _folder_for(self, workdir: str | None, session_id: str) -> Path:
        if workdir and Path(workdir).is_dir():
            return Path(workdir)
        return self.root / f"outputs-{session_id}"


def job_rules(base_url: str, connect: Callable[[], Connection]) -> list[Any]:
    return [
        (f"{base_url}aliquot/jupyter/jobs", _JobsHandler, {"connect": connect}),
        (rf"{base_url}aliquot/jupyter/jobs/(\w+)/outputs", _OutputsHandler, {"connect": connect}),
    ]
