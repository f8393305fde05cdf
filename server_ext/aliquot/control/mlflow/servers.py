"""Which server a project or a session uses, and with what credentials."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import httpx

from aliquot.client.home import host_id
from aliquot.control.access import Principal
from aliquot.control.mlflow.hosted import Hosted
from aliquot.control.mlflow.rest import Tracking, client_for
from aliquot.control.secret_files import SecretFiles, Secrets
from aliquot.control.team import Team
from aliquot.model import mlflow
from aliquot.model.errors import Conflict, Forbidden, InvalidInput
from aliquot.model.mlflow import MlflowRun, MlflowServer
from aliquot.model.mlflow_requests import MlflowSetting
from aliquot.model.requests import SessionRequest
from aliquot.model.spec import SessionSpec


class Servers:
    def __init__(self, folder: Path, team: Team, hosted: Hosted) -> None:
        self._team, self._hosted = team, hosted
        self._secrets = SecretFiles(folder)
        team.observe(self._forget_unused)
        self._forget_unused()

    def of(self, project: str) -> MlflowServer | None:
        known = self._team.projects.get(project)
        return known.mlflow if known else None

    def secrets_of(self, project: str, uri: str) -> dict[str, str]:
        """A project's credentials go to its own server only."""
        server = self.of(project)
        saved = self._secrets.load(project) if server and server.uri == uri else None
        return saved.variables if saved and saved.connection.get("uri") == uri else {}

    def tracking(self, uri: str, project: str, own: Mapping[str, str]) -> Tracking:
        """`own` are a session's credentials, which take the place of its project's."""
        host = mlflow.host_project(uri)

        @asynccontextmanager
        async def connect() -> AsyncIterator[httpx.AsyncClient]:
            variables = with_own(self.secrets_of(project, uri), own)
            async with (
                self._hosted.socket_to(host) if host else nullcontext() as socket,
                client_for(uri, variables, socket) as http,
            ):
                yield http

        return Tracking(f"the MLflow server of {host}" if host else uri, connect)

    async def change(self, by: Principal, name: str, setting: MlflowSetting) -> None:
        self._team.project(name, None if by.is_admin else by.projects)
        if not by.oversees(name):
            raise Forbidden(f"Only an administrator of {name} may change its MLflow server.")
        uri, variables = mlflow.parse_uri(setting.uri) if setting.uri is not None else (None, {})
        variables |= setting.secrets
        if uri:
            if mlflow.host_project(uri) or mlflow.URI_VARIABLE in variables:
                raise InvalidInput("Give the address of a server that Aliquot does not host, once.")
            if mlflow.is_loopback(uri) and not by.is_admin:
                raise Forbidden(
                    "localhost is the controller's machine, which only an administrator may open "
                    "to sessions. Use the server's own host name."
                )
            await self.tracking(uri, "", variables).check()
        if (running := self._hosted.session_of(name)) and not running.state.ended:
            raise Conflict(f"{name} has a server running. Stop it with `aliquot mlflow stop`.")
        project = replace(self._team.project(name), mlflow=MlflowServer(uri) if uri else None)
        if uri:
            self._secrets.save([name], Secrets(variables, connection={"uri": uri}))
        self._team.save(by, "set_mlflow", name, project, uri=uri, secrets=sorted(variables))

    async def admit(
        self, by: Principal, request: SessionRequest, spec: SessionSpec, secrets: Secrets
    ) -> tuple[MlflowRun, dict[str, str]]:
        """The run that a session is to report to, and its own credentials for that."""
        assert request.mlflow
        # A container inherits no variables, and yet the caller means these.
        is_local = request.caller and request.caller.host_id == host_id(_uid_of(spec))
        given = {
            **(request.caller.variables if request.caller else {}),
            **spec.env,
            **secrets.variables,
        }
        server, login = self.of(spec.project), dict[str, str]()
        if text := given.get(mlflow.URI_VARIABLE):
            uri, login = mlflow.parse_uri(text)
        elif server:
            uri = server.uri
        else:
            raise InvalidInput(
                f"mlflow: the project {spec.project} has no tracking server. {mlflow.USE_A_SERVER}"
            )
        if host := mlflow.host_project(uri):
            self._hosted.require(by, host)
        elif mlflow.is_loopback(uri) and not (server and server.uri == uri):
            _check_loopback(uri, bool(is_local), may_relay=by.is_admin or not spec.image)
        own = {name: given[name] for name in mlflow.CREDENTIALS if given.get(name)} | login
        tracking, wanted = self.tracking(uri, spec.project, own), request.mlflow
        if wanted.run_id:
            if (run := await tracking.run(wanted.run_id)).is_deleted:
                raise InvalidInput(f"mlflow: the run {run.id} is deleted. Restore it first.")
            experiment = await tracking.experiment(run.experiment_id)
        else:
            experiment = await tracking.experiment_named(wanted.experiment or "")
        return MlflowRun(uri, experiment.name, experiment.id, wanted.run_id), own

    def _forget_unused(self) -> None:
        projects = self._team.projects.values()
        self._secrets.keep_only({p.name for p in projects if p.mlflow and not p.mlflow.session})


def with_own(projects: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """MLflow prefers a password to a token, so two logins must not mix."""
    login = {mlflow.USERNAME, mlflow.PASSWORD, mlflow.TOKEN}
    dropped = login if login & own.keys() else set()
    return {name: value for name, value in projects.items() if name not in dropped} | dict(own)


def _uid_of(spec: SessionSpec) -> int | None:
    return spec.account.uid if spec.account else None


def _check_loopback(uri: str, is_local: bool, *, may_relay: bool) -> None:
    if not (is_local and may_relay):
        who = "a container" if is_local else "the controller and its nodes"
        raise InvalidInput(
            f"The tracking URI {uri} is your own machine's loopback, which {who} cannot reach. "
            f"Run that server with --host 0.0.0.0 and use the machine's name. Or: "
            f"{mlflow.USE_A_SERVER} Then leave {mlflow.URI_VARIABLE} unset."
        )
