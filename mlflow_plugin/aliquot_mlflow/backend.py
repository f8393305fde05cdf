"""`mlflow run --backend aliquot`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import mlflow
from mlflow.exceptions import ExecutionException, MlflowException
from mlflow.projects import utils
from mlflow.projects.backend import AbstractBackend
from mlflow.utils.mlflow_tags import MLFLOW_PROJECT_ENV

import aliquot
from aliquot_mlflow import _lasting_client, _server
from aliquot_mlflow._configuration import Configuration
from aliquot_mlflow._project import Project
from aliquot_mlflow._submitted import SubmittedSession

log = logging.getLogger("mlflow.projects.aliquot")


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
            owner = configuration.options.get("project")
            experiment_id = _server.choose(client, owner, experiment_id or "0")
            secrets = _server.variables()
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
        return SubmittedSession(
            run_id, session, tracking, mlflow_waits=configuration.is_synchronous
        )


@contextmanager
def _as_refusals() -> Iterator[None]:
    """MLflow's command prints this kind of error as one line, and any other as a traceback."""
    try:
        yield
    except (aliquot.AliquotError, MlflowException) as error:
        raise ExecutionException(error.message) from error
