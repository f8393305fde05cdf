"""A project's Python or conda environment, made by MLflow's own code before anything is queued.

So it is the very one that a local run would use, and no GPU is held while packages install.
"""

import shutil
from pathlib import Path
from typing import Any

from mlflow.exceptions import ExecutionException
from mlflow.utils import conda, virtualenv
from mlflow.utils.environment import _PythonEnv
from mlflow.utils.process import ShellCommandException

_PROGRAMS = {"virtualenv": "pyenv", "uv": "uv"}


def usual_manager(field: str) -> str:
    if field == "conda_env":
        return "conda"
    return "virtualenv" if shutil.which("pyenv") else "uv"


def make(project: Any, folder: str, manager: str) -> str:
    """Returns its folder."""
    try:
        if manager == "conda":
            return _conda(project)
        return _virtual(project, Path(folder), manager)
    except ShellCommandException as error:
        raise ExecutionException(
            f"MLproject's {project.env_type} cannot be made. {error}"
        ) from None


def _conda(project: Any) -> str:
    if project.env_type != "conda_env":
        raise ExecutionException("MLproject's python_env is not for conda. Use --env-manager uv.")
    made = conda.get_or_create_conda_env(project.env_config_path)
    said = made.execute('echo "$CONDA_PREFIX"', capture_output=True).stdout
    return str(said.splitlines()[-1])


def _virtual(project: Any, folder: Path, manager: str) -> str:
    if not shutil.which(_PROGRAMS[manager]):
        raise ExecutionException(
            f"MLproject's {project.env_type} needs {_PROGRAMS[manager]} to be made. Install that, "
            "or use the environment that is active with --env-manager local."
        )
    is_conda = project.env_type == "conda_env"
    read: Any = _PythonEnv.from_conda_yaml if is_conda else _PythonEnv.from_yaml
    wanted = read(project.env_config_path)
    name = virtualenv._get_virtualenv_name(wanted, folder)
    place = Path(virtualenv._get_mlflow_virtualenv_root(), name).absolute()
    virtualenv._create_virtualenv(
        folder, wanted, place, env_manager="uv" if manager == "uv" else "virtualenv"
    )
    return str(place)
