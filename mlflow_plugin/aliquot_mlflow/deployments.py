"""`mlflow deployments -t aliquot`: a model as one of Aliquot's services."""

import json
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
import yaml
from mlflow.artifacts import download_artifacts
from mlflow.deployments import BaseDeploymentClient, PredictionsResponse
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.utils.proto_json_utils import NumpyEncoder, dump_input_data

import aliquot

_FLAVOR = "python_function"
_VFOLDER = "mlflow-deployments"
_MODEL_LABEL = "mlflow/model"
_COPY_LABEL = "mlflow/copy"
_SERVE = (
    'exec mlflow models serve --model-uri "$ALIQUOT_VFOLDERS/$1" --host 127.0.0.1 '
    '--port "$ALIQUOT_PORT" --env-manager "${MLFLOW_ENV_MANAGER:-local}"'
)
_REQUEST_KEYS = {"inputs", "instances", "dataframe_split", "dataframe_records", "messages"}
_SET_HERE = {"name", "command", "health", "port", "mounts", "caller", "workdir"}


def target_help() -> str:
    return (
        "Serves a model's python_function flavor as an Aliquot service. The target is `aliquot`, "
        "and the controller is found as `aliquot` finds it. -C takes a service's options, such as "
        "gpu=0.25, replicas=2, image=IMAGE or env='{A: b}'; and wait=false, to return at once."
    )


def run_local(
    name: str, model_uri: str, flavor: str | None = None, config: dict[str, Any] | None = None
) -> None:
    raise MlflowException("To try a model on this machine, use `mlflow models serve`.")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except aliquot.AliquotError as error:
        raise MlflowException(error.message) from None


class AliquotDeploymentClient(BaseDeploymentClient):
    def __init__(self, target_uri: str) -> None:
        super().__init__(target_uri)  # type: ignore[no-untyped-call]
        self._client = aliquot.Client()
        self._services = self._client.services

    @_explained()
    def create_deployment(
        self,
        name: str,
        model_uri: str,
        flavor: str | None = None,
        config: dict[str, Any] | None = None,
        endpoint: str | None = None,
    ) -> dict[str, Any]:
        options, waits = _options(config)
        if not options.keys() & {"image", "environment"}:
            options["environment"] = sys.prefix
        with self._copy_of(name, model_uri, flavor, options) as (command, complete):
            service = self._services.create(name, command, health="/ping", **complete)
        return self._outcome(service, waits)

    @_explained()
    def update_deployment(
        self,
        name: str,
        model_uri: str | None = None,
        flavor: str | None = None,
        config: dict[str, Any] | None = None,
        endpoint: str | None = None,
    ) -> dict[str, Any]:
        options, waits = _options(config)
        self.get_deployment(name)
        if model_uri:
            with self._copy_of(name, model_uri, flavor, options) as (command, complete):
                service = self._services.update(name, command, **complete)
        elif options.keys() == {"replicas"}:
            service = self._services.scale(name, options["replicas"])
        else:
            service = self._services.update(name, **options)
        return self._outcome(service, waits)

    @_explained()
    def delete_deployment(
        self, name: str, config: dict[str, Any] | None = None, endpoint: str | None = None
    ) -> None:
        try:
            service = self._deployment(name)
        except aliquot.NotFound:
            return  # MLflow asks that this can be repeated.
        self._services.remove(service.id)
        for replica in service.sessions:
            self._client.session(replica.session_id).wait()
        with suppress(FileNotFoundError):
            _files().rm(service.labels[_COPY_LABEL].rpartition("/")[0], recursive=True)

    @_explained()
    def list_deployments(self, endpoint: str | None = None) -> list[dict[str, Any]]:
        return [self._shown(each) for each in self._services.list() if _COPY_LABEL in each.labels]

    @_explained()
    def get_deployment(self, name: str, endpoint: str | None = None) -> dict[str, Any]:
        return self._shown(self._deployment(name))

    @_explained()
    def predict(
        self, deployment_name: str | None = None, inputs: Any = None, endpoint: str | None = None
    ) -> PredictionsResponse:
        if not (name := deployment_name or endpoint):
            raise MlflowException("Name the deployment.")
        content, headers = _payload(inputs).encode(), {"Content-Type": "application/json"}
        reply = self._services.request(name, "invocations", content=content, headers=headers)
        if not reply.is_success:
            raise MlflowException(f"{name} answered {reply.status_code}: {reply.text}")
        return PredictionsResponse.from_json(reply.text)  # type: ignore[no-any-return,no-untyped-call]

    def _deployment(self, name: str) -> Any:
        if _COPY_LABEL not in (service := self._services.get(name)).labels:
            raise MlflowException(f"{name} is a service, but not one of your MLflow deployments.")
        return service

    def _shown(self, service: Any) -> dict[str, Any]:
        facts = json.loads(
            service.model_dump_json(include={"state", "message", "replicas", "ready"})
        )
        base = self._client.url if self._client.url.startswith("http") else ""
        model = service.labels[_MODEL_LABEL]
        about = {"model_uri": model, "url": f"{base}{service.path}invocations"}
        return {"name": service.name, "flavor": _FLAVOR, **about, **facts}

    def _outcome(self, service: Any, waits: bool) -> dict[str, Any]:
        if waits:
            service = self._services.wait(service.id, revision=service.revision)
            self._remove_unused_copies(service)
        return self._shown(service)

    def _remove_unused_copies(self, service: Any) -> None:
        replicas = (self._client.session(each.session_id).info for each in service.sessions)
        used = {each.labels[_COPY_LABEL] for each in (service, *replicas)}
        folder = service.labels[_COPY_LABEL].rpartition("/")[0]
        if service.ready:  # Or an earlier revision may yet be gone back to.
            for path in _files().ls(folder, detail=False):
                if f"{folder}/{path.rpartition('/')[2]}" not in used:
                    _files().rm(path, recursive=True)

    @contextmanager
    def _copy_of(
        self, name: str, model_uri: str, flavor: str | None, options: dict[str, Any]
    ) -> Iterator[tuple[list[str], dict[str, Any]]]:
        """Replicas read a copy, so they need no registry, and an alias cannot move under them."""
        if flavor not in (None, _FLAVOR):
            raise MlflowException(f"Only the flavor {_FLAVOR} can be served.")
        if not name or "/" in name or name.startswith("."):
            raise MlflowException(f"{name!r} cannot name a deployment.")
        vfolder, folder = self._vfolder(), f"{name}/{secrets.token_hex(4)}"
        copy = f"{vfolder}/{folder}"
        with tempfile.TemporaryDirectory() as scratch:
            model = download_artifacts(model_uri, dst_path=scratch)
            if not Path(model, "MLmodel").exists() or _FLAVOR not in Model.load(model).flavors:
                raise MlflowException(f"{model_uri} is not a model with the flavor {_FLAVOR}.")
            _files().put(f"{model.rstrip('/')}/", copy, recursive=True)
        labels = options.get("labels", {}) | {_MODEL_LABEL: model_uri[:255], _COPY_LABEL: copy}
        complete = {"mounts": [f"{copy}:ro"], "labels": labels, "caller": {}}
        try:
            yield ["sh", "-c", _SERVE, "sh", f"{_VFOLDER}/{folder}"], options | complete
        except aliquot.AliquotError as error:
            if not isinstance(error, aliquot.Unavailable):  # It may have been taken after all.
                _files().rm(copy, recursive=True)
                with suppress(OSError):  # It stays if it has the copies of earlier revisions.
                    _files().rmdir(f"{vfolder}/{name}")
            raise

    def _vfolder(self) -> str:
        name = f"{self._client.info().user}+{_VFOLDER}"
        try:
            self._client.vfolders.get(name)
        except aliquot.NotFound:
            self._client.vfolders.create(_VFOLDER)
        return name


def _payload(inputs: Any) -> str:
    """Data is wrapped as the model's server wants it, unless it is such a request already."""
    if isinstance(inputs, dict) and inputs.keys() & _REQUEST_KEYS:
        return json.dumps(inputs, cls=NumpyEncoder)
    return str(dump_input_data(inputs))


def _files() -> Any:
    return fsspec.filesystem("vfolder")


def _options(config: dict[str, Any] | None) -> tuple[dict[str, Any], bool]:
    """The command line gives every value as text. With whether to wait."""
    options = dict(config or {})
    for key in sorted(options.keys() & _SET_HERE):
        raise MlflowException(f"config: leave out {key!r}, which a deployment sets itself.")
    for key in options.keys() & {"env", "secrets", "labels", "selector", "wait", "replicas"}:
        if isinstance(options[key], str):
            try:
                options[key] = yaml.safe_load(options[key])
            except yaml.YAMLError:
                raise MlflowException(f"config: {key} is not YAML, such as {{A: b}}.") from None
    if not isinstance(options.get("labels", {}), dict):
        raise MlflowException("config: labels must be a mapping, such as {A: b}.")
    return options, bool(options.pop("wait", True))
