"""`mlflow run --backend aliquot`."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import mlflow
from mlflow.exceptions import ExecutionException, MlflowException
from mlflow.projects import utils
from mlflow.projects.backend import AbstractBackend
from mlflow.utils.credentials import read_mlflow_creds
from mlflow.utils.mlflow_tags import MLFLOW_PROJECT_ENV

import aliquot
from aliquot_mlflow import _lasting_client
from aliquot_mlflow._configuration import Configuration
from aliquot_mlflow._project import Project
from aliquot_mlflow._submitted import SubmittedSession

log = logging.getLogger("mlflow.projects.aliquot")

_URI = "MLFLOW_TRACKING_URI"
_PASSED_ON = "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_INSECURE_TLS", "MLFLOW_WORKSPACE"


class AliquotBackend(AbstractBackend):
    def run(
        self,
        project_uri: str,
        entry_point: str,
        params: dict[str, Any] | None,
        version: str | None,
        backend_config: dict[str, Any],
        tracking_uri: str,
        experiment_id: str | None,
    ) -> SubmittedSession:
        with _as_refusals():
            configuration, client, params = (
                Configuration(backend_config),
                _lasting_client(),
                params or {},
            )
            folder = utils.fetch_and_validate_project(project_uri, version, entry_point, params)
            project = Project(folder, configuration)
            image = client.preview(**project.size).image
            experiment_id, secrets = _tracking(client, configuration, tracking_uri, experiment_id)
            command, options = project.prepare(entry_point, params, image)

            run = utils.get_or_create_run(
                None, project_uri, experiment_id, folder, version, entry_point, params
            )
            run_id, tracking = run.info.run_id, mlflow.MlflowClient()
            options |= {"mlflow": {"run_id": run_id}, "idempotency_key": f"mlflow:{run_id}"}
            options["secrets"] = secrets | options["secrets"]
            try:
                tracking.set_tag(run_id, MLFLOW_PROJECT_ENV, project.manager)
                session = client.submit(command, **options)
            except BaseException:
                with suppress(MlflowException):  # Any session that it has got stops with it.
                    tracking.set_terminated(run_id, "KILLED")
                    tracking.delete_run(run_id)
                raise
        for note in session.info.notes:
            log.info("%s", note)
        log.info(
            "=== Run '%s' is the session %s. `aliquot logs -f %s` follows it ===",
            *(run_id, session.id, session.id),
        )
        return SubmittedSession(run_id, session, tracking)


@contextmanager
def _as_refusals() -> Iterator[None]:
    """MLflow's command prints this kind of error as one line, and any other as a traceback."""
    try:
        yield
    except (aliquot.AliquotError, MlflowException) as error:
        raise ExecutionException(error.message) from error


def _tracking(
    client: aliquot.Client, configuration: Configuration, uri: str, experiment_id: str | None
) -> tuple[str | None, dict[str, str]]:
    """The experiment, and the variables with which the session finds and enters the server."""
    if not mlflow.is_tracking_uri_set():
        # MLflow has looked the experiment up in its default, a local file that no node can reach.
        name = mlflow.get_experiment(experiment_id or "0").name
        uri = client.mlflow.tracking_uri(configuration.options.get("project"))
        mlflow.set_tracking_uri(uri)
        log.info("No tracking URI is set, so the run goes to the project's server, at %s.", uri)
        experiment = mlflow.get_experiment_by_name(name)
        experiment_id = experiment.experiment_id if experiment else mlflow.create_experiment(name)
    login = read_mlflow_creds()
    secrets = {name: os.environ.get(name) for name in _PASSED_ON}
    secrets |= {
        "MLFLOW_TRACKING_USERNAME": login.username,
        "MLFLOW_TRACKING_PASSWORD": login.password,
    }
    if uri != os.environ.get("ALIQUOT_MLFLOW_URI") or "/aliquot-mlflow/" in uri:
        secrets[_URI] = uri  # Otherwise it is a port of this session's, for its project's server.
    aliquot.check(mlflow="any", env={_URI: uri})  # Before an environment is built, or a run made.
    return experiment_id, {name: value for name, value in secrets.items() if value}
