"""The tracking server of a project's run: which it is, and how the session enters it."""

import logging
import os

import mlflow
from mlflow.exceptions import ExecutionException, MlflowException
from mlflow.utils.credentials import read_mlflow_creds

import aliquot

log = logging.getLogger("mlflow.projects.aliquot")

_URI = "MLFLOW_TRACKING_URI"
_PASSED_ON = "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_INSECURE_TLS", "MLFLOW_WORKSPACE"

_chosen: set[str] = set()
"""MLflow keeps a URI for the whole process. These were ours, and do not bind the next run."""


def choose(client: aliquot.Client, project: str | None, experiment_id: str) -> str:
    """Point MLflow at the server. Returns the experiment's id there."""
    before, name = mlflow.get_tracking_uri(), None
    is_ours = not mlflow.is_tracking_uri_set() or before in _chosen
    if is_ours and (uri := client.mlflow.tracking_uri(project)) != before:
        name = _name_of(experiment_id)  # MLflow has looked it up in the wrong place.
        mlflow.set_tracking_uri(uri)
        _chosen.add(uri)
        log.info("No tracking URI is set, so the run goes to the project's server, at %s.", uri)
    aliquot.check(mlflow="any", env={_URI: (uri := mlflow.get_tracking_uri())})
    try:
        if name is None:
            return str(mlflow.get_experiment(experiment_id).experiment_id)
        log.info("Its experiment is %r.", name)
        experiment = mlflow.get_experiment_by_name(name)
        return str(experiment.experiment_id if experiment else mlflow.create_experiment(name))
    except MlflowException as error:
        raise ExecutionException(_explained(error, uri)) from None


def _name_of(experiment_id: str) -> str | None:
    try:
        return str(mlflow.get_experiment(experiment_id).name)
    except MlflowException:
        return None


def _explained(error: MlflowException, uri: str) -> str:
    if "401" in error.message or error.error_code == "UNAUTHENTICATED":
        return (
            f"{uri} wants a login. MLflow calls it from this process too, and a project's "
            "credentials go only to its sessions. Set MLFLOW_TRACKING_TOKEN here, or "
            "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD; or use `aliquot run --mlflow`."
        )
    if "failed with exception" in error.message:
        return f"{uri} does not answer. Start that server, or unset {_URI} to use your project's."
    return str(error.message)


def variables() -> dict[str, str]:
    """With which the session finds and enters the server that MLflow is pointed at."""
    login, uri = read_mlflow_creds(), mlflow.get_tracking_uri()
    found = {name: os.environ.get(name) for name in _PASSED_ON}
    found["MLFLOW_TRACKING_USERNAME"] = login.username
    found["MLFLOW_TRACKING_PASSWORD"] = login.password
    if uri != os.environ.get("ALIQUOT_MLFLOW_URI") or "/aliquot-mlflow/" in uri:
        found[_URI] = uri  # Otherwise it is a port of this session's, for its project's server.
    return {name: value for name, value in found.items() if value}
