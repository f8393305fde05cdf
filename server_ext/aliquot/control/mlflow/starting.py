"""Starting a project's server as a service session."""

import asyncio
import sys
from collections.abc import AsyncIterator
from dataclasses import replace
from io import BytesIO

from aliquot.control.access import Principal
from aliquot.control.mlflow.hosted import Hosted
from aliquot.control.session_files import SessionFiles
from aliquot.control.submissions import Submissions
from aliquot.control.team import Team
from aliquot.control.vfolders.parts import Vfolders
from aliquot.db.records import SessionRecord
from aliquot.model import mlflow
from aliquot.model.errors import Conflict, NotFound
from aliquot.model.mlflow_requests import MlflowStart
from aliquot.model.requests import INPUT_FILE, SessionRequest
from aliquot.model.states import Kind
from aliquot.model.validation import validated
from aliquot.model.vfolder_requests import VfolderRequest
from aliquot.programs import parcel

_VFOLDER = "mlflow"
_RETRIES = 5
_SURROUNDINGS = {"image", "environment", "env"}


class Starter:
    def __init__(
        self,
        team: Team,
        hosted: Hosted,
        submissions: Submissions,
        files: SessionFiles,
        vfolders: Vfolders,
    ) -> None:
        self._team, self._hosted, self._submissions = team, hosted, submissions
        self._files, self._vfolders = files, vfolders
        self._turn = asyncio.Lock()

    async def start(self, by: Principal, name: str, request: MlflowStart) -> None:
        """Unless it runs already."""
        async with self._turn:
            known = self._team.project(name, None if by.is_admin else by.projects).mlflow
            if known and not known.session:
                raise Conflict(
                    f"{name} uses the server at {known.uri}. `aliquot mlflow unset` ends that."
                )
            last = self._hosted.session_of(name)
            if last is None or last.state.ended:
                (session,) = await self._submissions.submit(
                    by, await self._session_for(by, name, request, last)
                )
                server = mlflow.MlflowServer(mlflow.hosted_uri(name), session.id)
                project = replace(self._team.project(name), mlflow=server)
                self._team.save(by, "start_mlflow", name, project, session=session.id)

    async def _session_for(
        self, by: Principal, project: str, request: MlflowStart, last: SessionRecord | None
    ) -> SessionRequest:
        options = request.model_dump(exclude_none=True)
        vfolder = options.pop("vfolder", None)
        if last:
            mount = next(each for each in last.spec.mounts if not each.automatic)
            vfolder = vfolder or f"{mount.names[0]}/{mount.path}".rstrip("/")
            if not options.keys() & _SURROUNDINGS:
                options |= {key: getattr(last.spec, key) for key in _SURROUNDINGS}
        vfolder = vfolder or await self._usual_vfolder(by, project)
        options |= {
            "kind": Kind.SERVICE,
            "name": "mlflow",
            "project": project,
            "command": ["python" if options.get("environment") else sys.executable, INPUT_FILE],
            "input": await self._files.add_bundle(_program_for(project)),
            "mounts": [f"{vfolder}:rw"],
            "retries": _RETRIES,
        }
        return validated(SessionRequest, options)

    async def _usual_vfolder(self, by: Principal, project: str) -> str:
        try:
            return self._vfolders.catalogue.find(by, f"{project}+{_VFOLDER}").full_name
        except NotFound:
            request = VfolderRequest(name=_VFOLDER, project=project)
            return (await self._vfolders.keeper.create(by, request)).full_name


async def _program_for(project: str) -> AsyncIterator[bytes]:
    file = BytesIO()
    await asyncio.to_thread(parcel.pack, file, "tracking", {"prefix": mlflow.prefix_of(project)})
    yield file.getvalue()
