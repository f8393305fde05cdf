"""What `mlflow.projects.run` gives back."""

import logging
import sys
import time

import mlflow
from mlflow.exceptions import ExecutionException
from mlflow.projects import SubmittedRun

import aliquot

log = logging.getLogger("mlflow.projects.aliquot")

_STATUSES = {
    "queued": "SCHEDULED",
    "succeeded": "FINISHED",
    "failed": "FAILED",
    "cancelled": "KILLED",
}
_PATIENCE_FOR_THE_RUN = 30


class SubmittedSession(SubmittedRun):
    def __init__(
        self,
        run_id: str,
        session: aliquot.Session,
        tracking: mlflow.MlflowClient,
        *,
        mlflow_waits: bool,
    ) -> None:
        """If MLflow does the waiting, it marks whatever has not finished as failed, even a run
        that is closed as killed. Only an exception keeps it from that."""
        self._run_id, self._tracking, self._mlflow_waits = run_id, tracking, mlflow_waits
        self.session = session

    @property
    def run_id(self) -> str:
        return self._run_id

    def get_status(self) -> str:
        return _STATUSES.get(self.session.state, "RUNNING")

    def wait(self) -> bool:
        """It shows the output, as a local run would."""
        for source, text in self.session.follow():
            if source == "aliquot":
                log.info("%s", text)
            else:
                print(text, file=sys.stderr if source == "stderr" else sys.stdout, flush=True)
        self._settle()
        if self._mlflow_waits and self.get_status() == "KILLED":
            raise ExecutionException(
                f"Run (ID '{self._run_id}') was killed. {self.session.message}"
            )
        return self.get_status() == "FINISHED"

    def cancel(self) -> None:
        self.session.stop()
        self._settle()
        if self._mlflow_waits and isinstance(interrupt := sys.exception(), KeyboardInterrupt):
            raise interrupt

    def _settle(self) -> None:
        """Until the run has its last status."""
        deadline = time.monotonic() + _PATIENCE_FOR_THE_RUN
        while (run := self.session.refresh().info.mlflow) and run.open:
            if time.monotonic() > deadline:
                return self._tracking.set_terminated(self._run_id, self.get_status())
            time.sleep(0.1)
        return None
