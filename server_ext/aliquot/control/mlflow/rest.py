"""The few calls that the controller makes of a tracking server."""

import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar

import certifi
import httpx

from aliquot.model import mlflow
from aliquot.model.errors import Conflict, InvalidInput, NotFound, quoted

T = TypeVar("T")

_TIMEOUT = httpx.Timeout(20, connect=5)
_ALLOWED_HOSTS = "If it is MLflow's own check of host names, add this one to its --allowed-hosts."


class Unreachable(Conflict):
    """It may answer later."""

    code = "mlflow-unreachable"


class Experiment(NamedTuple):
    id: str
    name: str


class Run(NamedTuple):
    id: str
    experiment_id: str
    status: str
    is_deleted: bool


@cache
def _trust() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


def client_for(uri: str, variables: Mapping[str, str], socket: str | None) -> httpx.AsyncClient:
    """It reads the variables as MLflow's own client does."""
    headers = {"X-MLFLOW-WORKSPACE": variables.get(mlflow.WORKSPACE, "").encode()}
    if token := variables.get(mlflow.TOKEN, "").strip():
        headers["Authorization"] = f"Bearer {token}".encode()
    user, password = variables.get(mlflow.USERNAME), variables.get(mlflow.PASSWORD)
    is_trusting = variables.get(mlflow.INSECURE_TLS, "").lower() in ("true", "1")
    return httpx.AsyncClient(
        base_url=f"{mlflow.through_port(uri, 80) if socket else uri}/api/2.0/mlflow/",
        headers={name.encode(): value for name, value in headers.items() if value},
        auth=(user, password) if user and password else None,
        timeout=_TIMEOUT,
        transport=httpx.AsyncHTTPTransport(uds=socket, verify=not is_trusting and _trust()),
    )


@dataclass(frozen=True)
class Tracking:
    name: str
    """The server's, for people."""
    connect: Callable[[], AbstractAsyncContextManager[httpx.AsyncClient]]

    async def check(self) -> None:
        await self._call("experiments/search", dict, {"max_results": 1})

    async def experiment_named(self, name: str) -> Experiment:
        """It is made if need be."""

        def find() -> Awaitable[Experiment]:
            return self._call("experiments/get-by-name", _experiment, experiment_name=name)

        with suppress(NotFound):
            return await find()
        try:
            await self._call("experiments/create", dict, {"name": name})
        except InvalidInput:
            with suppress(NotFound):  # Another submission may have made it meanwhile.
                return await find()
            raise
        return await find()

    async def experiment(self, experiment_id: str) -> Experiment:
        return await self._call("experiments/get", _experiment, experiment_id=experiment_id)

    async def run(self, run_id: str) -> Run:
        return await self._call("runs/get", lambda reply: _run(reply["run"]), run_id=run_id)

    async def runs_tagged(self, experiment_id: str, key: str, value: str) -> list[Run]:
        body = {"experiment_ids": [experiment_id], "filter": f"tags.`{key}` = '{value}'"}
        return await self._call("runs/search", lambda r: list(map(_run, r.get("runs", ()))), body)

    async def create_run(
        self, experiment_id: str, name: str, start: float, tags: Mapping[str, str]
    ) -> Run:
        body = {"experiment_id": experiment_id, "run_name": name, "start_time": _stamp(start)}
        return await self._call(
            "runs/create", lambda reply: _run(reply["run"]), body | {"tags": _pairs(tags)}
        )

    async def set_status(self, run_id: str, status: str, end: float | None = None) -> None:
        body = {"run_id": run_id, "status": status, "end_time": end and _stamp(end)}
        await self._call("runs/update", dict, {k: v for k, v in body.items() if v is not None})

    async def log(
        self, run_id: str, tags: Mapping[str, str], metrics: Mapping[str, float], step: int = 0
    ) -> None:
        moment = {"timestamp": _stamp(time.time()), "step": step}
        points = [pair | moment for pair in _pairs(metrics)]
        if tags:
            await self._call("runs/log-batch", dict, {"run_id": run_id, "tags": _pairs(tags)})
        for start in range(0, len(points), 1000):  # MLflow's limit for one request.
            body = {"run_id": run_id, "metrics": points[start : start + 1000]}
            await self._call("runs/log-batch", dict, body)

    async def _call(
        self, path: str, read: Callable[[Any], T], body: object = None, **query: str
    ) -> T:
        try:
            async with self.connect() as http:
                method = "GET" if body is None else "POST"
                reply = await http.request(method, path, json=body, params=query)
        except (httpx.LocalProtocolError, httpx.InvalidURL):  # Their text may hold the token.
            raise InvalidInput(
                f"The URI or credentials of {self.name} have a stray character."
            ) from None
        except httpx.HTTPError as error:
            cause = str(error).rstrip(".") or "It does not answer"
            raise Unreachable(
                f"The controller cannot reach {self.name}: {cause}. Check that it runs there."
            ) from None
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            if reply.is_success:
                return read(reply.json())
        raise self._error(reply)

    def _error(self, reply: httpx.Response) -> Exception:
        """Of the answer it repeats only an error of MLflow's, since any user can name any URI."""
        status, code, message = reply.status_code, None, None
        with suppress(ValueError, KeyError, TypeError):
            code, message = reply.json()["error_code"], str(reply.json()["message"])[:300]
        if status in (401, 403):
            return InvalidInput(
                f"{self.name} refuses the controller ({status}). Give {mlflow.TOKEN}, or "
                f"{mlflow.USERNAME} and {mlflow.PASSWORD}, as secrets."
                + f" {_ALLOWED_HOSTS}"
                * (status == 403)
            )
        if status >= 500 or status == 429:
            return Unreachable(f"{self.name} answered {status}. {message or ''}".strip())
        if message is None:
            return InvalidInput(f"{self.name} answered {status}, and not as MLflow. Check the URI.")
        kind = NotFound if code == "RESOURCE_DOES_NOT_EXIST" else InvalidInput
        return kind(f"{self.name} says: {message}")


def _experiment(reply: Any) -> Experiment:
    found = reply["experiment"]
    if found.get("lifecycle_stage") == "deleted":
        raise Conflict(
            f"The experiment {quoted(found['name'])} is deleted. Restore it, or name another."
        )
    return Experiment(str(found["experiment_id"]), str(found["name"]))


def _run(run: Any) -> Run:
    info = run["info"]
    is_deleted = info.get("lifecycle_stage") == "deleted"
    return Run(str(info["run_id"]), str(info["experiment_id"]), info["status"], is_deleted)


def _pairs(values: Mapping[str, object]) -> list[dict[str, object]]:
    return [{"key": key, "value": value} for key, value in values.items()]


def _stamp(seconds: float) -> int:
    return int(seconds * 1000)
