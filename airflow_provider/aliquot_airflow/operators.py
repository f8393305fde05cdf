"""A command, or a notebook, as a task."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from airflow.sdk import Context, ObjectStoragePath

import aliquot
from aliquot_airflow import _checking
from aliquot_airflow._base import SessionOperator
from aliquot_airflow._values import as_plain

__all__ = ["AliquotNotebookOperator", "AliquotOperator"]


class AliquotOperator(SessionOperator):
    """Runs a command as a session. The JSON that it writes to `$ALIQUOT_RESULT` is its XCom.

    Each option of a session is a templated field of the same name: `gpu`, `memory`, `nodes`,
    `image`, `mounts`, `env`, `secrets` and so on. `pool` and `retries` are Airflow's, so the
    session's are `session_pool` and `session_retries`.

    :param command: An argument vector. It may be left out if each of the `roles` has one.
    :param workdir: By default, and relative to, the folder of the DAG's file.
    :param conn_id: A connection of the type `aliquot`.
    :param deferrable: Wait in the triggerer, and hold no worker.
    :param get_logs: Copy the session's output into the task's log.
    :param skip_on_exit_code: One or several with which the task is skipped rather than failed.
    :param grace: How long the session goes on while nothing of Airflow's follows it.
    """

    template_fields: Sequence[str] = ("command", *SessionOperator.template_fields)

    def __init__(self, *, command: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.command = command
        self._check(command=command)

    def _submit(self, context: Context, options: dict[str, Any]) -> aliquot.Session:
        return self.hook.get_conn().submit(as_plain(self.command), **options)


class AliquotNotebookOperator(SessionOperator):
    """Runs a notebook as a session. It has the other fields of `AliquotOperator`.

    :param notebook: A path from the folder of the DAG's file, or a URL such as `vfolder://...`.
    :param parameters: Values for its parameters.
    :param output_notebook: Likewise: where the executed copy goes, also after a failure. That is
        the task's XCom.
    """

    template_fields: Sequence[str] = (
        *("notebook", "parameters", "output_notebook"),
        *SessionOperator.template_fields,
    )

    def __init__(
        self,
        *,
        notebook: str | ObjectStoragePath,
        parameters: Mapping[str, object] | None = None,
        output_notebook: str | ObjectStoragePath | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.notebook, self.parameters, self.output_notebook = notebook, parameters, output_notebook
        self._check()
        _checking.require(self.task_id, "parameters", parameters, Mapping, "a dict")

    def _path(self, place: str | ObjectStoragePath) -> ObjectStoragePath:
        if not isinstance(place, str):
            return place
        if "://" not in place:
            return ObjectStoragePath(os.path.join(self._folder, place), protocol="file")
        is_ours = place.startswith("vfolder://") and "@" not in place.split("/")[2]
        return ObjectStoragePath(place, conn_id=self.conn_id if is_ours else None)

    def _submit(self, context: Context, options: dict[str, Any]) -> aliquot.Session:
        source = self._path(self.notebook)
        try:
            content = source.read_bytes()
        except (FileNotFoundError, IsADirectoryError) as error:
            raise aliquot.NotFound(f"Cannot read {self.notebook}: {error.strerror}.") from None
        # It runs beside its file where it has one, as in JupyterLab.
        folder = source.parent.path if source.protocol == "file" else self._folder
        if options["workdir"]:
            folder = os.path.join(self._folder, options["workdir"])
            options = options | {"workdir": folder}
        options["caller"]["folder"] = folder
        with tempfile.TemporaryDirectory() as temporary:
            (copy := Path(temporary, source.name)).write_bytes(content)
            try:
                client, parameters = self.hook.get_conn(), as_plain(self.parameters)
                return client.submit_notebook(copy, parameters, os.devnull, **options)
            except aliquot.InvalidInput as error:
                message = error.message.replace(str(copy), str(self.notebook))
                raise aliquot.InvalidInput(message, error.code) from None

    def _conclude(self, session: aliquot.Session) -> Any:
        if self.output_notebook and (executed := session.result_file()):
            target = self._path(self.output_notebook)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(executed)
            self.log.info("The executed copy is %s.", self.output_notebook)
        else:
            self.log.info("`aliquot result %s` prints the executed copy, if it began.", session.id)
        return super()._conclude(session)

    def _value_of(self, session: aliquot.Session) -> Any:
        return self.output_notebook and str(self.output_notebook)
