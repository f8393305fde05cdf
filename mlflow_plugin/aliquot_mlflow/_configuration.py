"""A backend configuration: a session's options, and what MLflow has added from its own flags."""

from typing import Any

from mlflow.exceptions import ExecutionException
from mlflow.projects import utils

import aliquot

_NOT_FOR_A_PROJECT = {
    "workdir": "A project runs in its own folder.",
    "mlflow": "Name the experiment with --experiment-name.",
    "idempotency_key": "Each run is a new session.",
    "caller": "The caller is this process.",
}
_FOR_A_LOCAL_DOCKER = {
    utils.PROJECT_DOCKER_ARGS: "--docker-args: Aliquot makes the container. Use the backend "
    "configuration's gpu, memory, env and mounts.",
    utils.PROJECT_BUILD_IMAGE: "--build-image: Aliquot builds none, and sends the project's folder "
    "along instead. Leave it out.",
    utils.PROJECT_DOCKER_AUTH: "docker_auth: images are pulled with the controller's credentials. "
    "Run `docker login` there.",
}


class Configuration:
    def __init__(self, given: dict[str, Any]) -> None:
        options = dict(given)
        self.manager: str | None = options.pop(utils.PROJECT_ENV_MANAGER, None)
        self.storage: str | None = options.pop(utils.PROJECT_STORAGE_DIR, None)
        self.is_synchronous = bool(options.pop(utils.PROJECT_SYNCHRONOUS, None))
        for key, why in _FOR_A_LOCAL_DOCKER.items():
            if options.pop(key, None):
                raise ExecutionException(why)
        for key in sorted(options.keys() & _NOT_FOR_A_PROJECT):
            raise ExecutionException(
                f"backend-config: leave out {key!r}. {_NOT_FOR_A_PROJECT[key]}"
            )
        try:
            aliquot.check(**options)
        except aliquot.InvalidInput as error:
            raise ExecutionException(f"backend-config: {error.message}") from None
        for part in ("env", "secrets"):
            if "MLFLOW_TRACKING_URI" in (options.get(part) or ()):
                raise ExecutionException(
                    f"backend-config: leave MLFLOW_TRACKING_URI out of {part!r}, and set it for "
                    "MLflow itself. The session then gets it."
                )
        if any(role.get("command") for role in (options.get("roles") or {}).values()):
            raise ExecutionException(
                "backend-config: every role runs the entry point. Give no command."
            )
        self.options = {key: value for key, value in options.items() if value is not None}
