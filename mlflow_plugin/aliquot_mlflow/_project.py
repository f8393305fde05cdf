"""From an MLproject file to a session. Each field is honoured, or refused by name."""

import os
import shlex
import tempfile
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from mlflow.exceptions import ExecutionException
from mlflow.projects import utils
from mlflow.utils.file_utils import get_local_path_or_none

from aliquot_mlflow import _environments
from aliquot_mlflow._configuration import Configuration

_FIELDS = "name", "entry_points", "python_env", "conda_env", "docker_env"
_SIZE = (
    *("gpu", "gpu_memory", "gpu_model", "cpu", "memory", "members", "nodes", "roles"),
    *("share_devices", "selector", "project", "pool", "priority", "time_limit", "image"),
)


class Project:
    def __init__(self, folder: str, configuration: Configuration) -> None:
        _check_fields(Path(folder))
        self._folder, self._configuration = folder, configuration
        self._spec = spec = utils.load_project(folder)
        self._options = options = {"env": {}, "secrets": {}, **configuration.options}
        if spec.name:
            options.setdefault("name", str(spec.name))
        self.manager = "docker" if spec.docker_env else "local"
        if spec.docker_env:
            self._use_docker(spec.docker_env)
        elif spec.env_config_path:
            self.manager = configuration.manager or _environments.usual_manager(spec.env_type)

    @property
    def size(self) -> dict[str, Any]:
        return {key: self._options[key] for key in _SIZE if key in self._options}

    def _use_docker(self, docker: Mapping[str, Any]) -> None:
        options = self._options
        if (
            options.setdefault("image", docker["image"]) != docker["image"]
            or "environment" in options
        ):
            raise ExecutionException(
                f"MLproject's docker_env names the image {docker['image']}, and the backend "
                "configuration another image or an environment. Keep one."
            )
        stated, copied = {}, {}
        for entry in docker.get("environment") or ():
            if isinstance(entry, list) and len(entry) == 2:
                stated[str(entry[0])] = str(entry[1])
            elif isinstance(entry, str) and entry in os.environ:
                copied[entry] = os.environ[entry]
            else:
                raise ExecutionException(
                    f"MLproject: docker_env.environment has {entry!r}, which is neither a "
                    "variable that is set nor a pair of a name and a value."
                )
        options |= {"env": stated | options["env"], "secrets": copied | options["secrets"]}

    def prepare(
        self, entry_point: str, parameters: Mapping[str, Any], image: str | None
    ) -> tuple[list[str], dict[str, Any]]:
        """The command and the options. It makes the environment, and fetches path parameters."""
        entry, options = self._spec.get_entry_point(entry_point), dict(self._options)
        image = None if "environment" in options else image
        if image:
            self._check_paths(entry, parameters)
        if self.manager not in ("local", "docker"):
            if other := options.get("environment") or image:
                raise ExecutionException(
                    f"MLproject's {self._spec.env_type} ({Path(self._spec.env_config_path).name}) "
                    f"is made on this machine, but the session would run in {other}. To use that "
                    "as it is, add --env-manager local; or name an image in docker_env."
                )
            options["environment"] = _environments.make(self._spec, self._folder, self.manager)
        if storage := self._configuration.storage:
            os.makedirs(storage, exist_ok=True)
        downloads = tempfile.mkdtemp(dir=storage and os.path.abspath(storage))
        try:
            script = entry.compute_command(parameters, downloads)
        except (KeyError, IndexError, ValueError) as error:
            raise ExecutionException(
                f"MLproject: the command of {entry_point!r} has a {{...}} that is not one of its "
                f"parameters: {error}. Double a brace that is meant for the shell."
            ) from None
        finally:
            if not os.listdir(downloads):
                os.rmdir(downloads)
        options["caller"] = {"folder": self._folder, "variables": dict(os.environ)}
        # MLflow's commands are for bash, which an image need not have.
        shell = ["sh", "-c", f'exec "$(command -v bash || echo sh)" -c {shlex.quote(script)}']
        return shell if image else ["bash", "-c", script], options | {"workdir": self._folder}

    def _check_paths(self, entry: Any, parameters: Mapping[str, Any]) -> None:
        for name, parameter in entry.parameters.items():
            if parameter.type == "path":
                local = get_local_path_or_none(str(parameters.get(name, parameter.default)))
                if not (local and Path(os.path.abspath(local)).is_relative_to(self._folder)):
                    raise ExecutionException(
                        f"The path parameter {name!r} is outside the project's folder, which is "
                        "all that a container gets. Put it in the folder; or in a vfolder, add "
                        "that to `mounts`, and make the parameter a string."
                    )


def _check_fields(folder: Path) -> None:
    """MLflow passes over what it does not know, a misspelt environment included."""
    for file in (each for each in folder.iterdir() if each.name.lower() == "mlproject"):
        fields = yaml.safe_load(file.read_bytes())
        if "databricks_spark_job" in fields:
            raise ExecutionException("MLproject: databricks_spark_job runs only on Databricks.")
        _known(fields, _FIELDS, "")
        if "volumes" in (docker := fields.get("docker_env") or {}):
            raise ExecutionException(
                "MLproject: docker_env.volumes names paths of a host, which a session cannot "
                "mount. Put the data in a vfolder, and add that to the configuration's `mounts`."
            )
        _known(docker, ("image", "environment"), "docker_env.")
        for name, entry in (fields.get("entry_points") or {}).items():
            _known(entry, ("command", "parameters"), where := f"entry_points.{name}.")
            if not isinstance(entry.get("command"), str):
                raise ExecutionException(f"MLproject: {where}command is missing.")
            for key, parameter in (entry.get("parameters") or {}).items():
                if isinstance(parameter, Mapping):
                    _known(parameter, ("type", "default"), f"{where}parameters.{key}.")


def _known(fields: Mapping[str, object], known: Collection[str], where: str) -> None:
    for name in map(str, fields):
        if name not in (*known, "description", "help"):
            hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(name, known, 1))
            raise ExecutionException(f"MLproject: there is no field {where}{name}.{hint}")
