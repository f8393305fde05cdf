"""Running a session again from what the API shows of it, and saying what cannot be the same."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aliquot.model.errors import Conflict, Forbidden
from aliquot.model.requests import INPUT_FILE
from aliquot.model.states import Kind
from aliquot.model.views import SessionView
from aliquot.scheduling.wording import listed

_UNITS = ("GiB", 2**30), ("MiB", 2**20), ("B", 1)
_SUBMIT_IT_ANEW = "Submit it again as you did then."


@dataclass(frozen=True)
class Repetition:
    size: dict[str, Any]
    """The options that the form shows, or that the scheduler goes by."""
    options: dict[str, Any]
    """All of them."""
    notebook: Path | None
    parameters: list[str]
    """The notebook's."""
    differences: list[str]


def repetition_of(session: SessionView) -> Repetition:
    _check(session)
    notebook, size = _notebook_of(session), _size_of(session)
    options = size | {
        "name": session.name,
        "environment": session.environment,
        "workdir": session.workdir,
        "env": session.env,
        "retries": session.retries,
        # Airflow's would pass it off as a task.
        "labels": {k: v for k, v in session.labels.items() if not k.startswith("airflow.")},
        "mlflow": session.mlflow and session.mlflow.experiment,
    }
    if not notebook:
        # Without a folder of the caller's, nothing is sent along that was not sent before.
        folder = session.workdir if session.has_copy or _is_here(session.workdir) else None
        options["caller"] = {"folder": folder, "variables": dict(os.environ)}
    parameters = session.command[2:] if notebook else []
    return Repetition(size, options, notebook, parameters, list(_differences(session, notebook)))


def _check(session: SessionView) -> None:
    name, requested = session.name, session.requested
    if session.outline:
        raise Forbidden(f"{name} is {session.owner}'s, who alone can see what it runs.")
    if session.kind != Kind.BATCH:
        raise Conflict(f"Only a job can be run again, and {name} is of the kind {session.kind}.")
    role, count = next(iter(requested.roles.items()))
    if requested.summary.startswith(f"{count} {role} of "):
        raise Conflict(f"The API does not show the commands of {name}'s roles. {_SUBMIT_IT_ANEW}")
    if session.has_copy and not _is_here(session.workdir):
        raise Conflict(
            f"The folder that was uploaded for {name} cannot be reused, and {session.workdir} is "
            f"not on Jupyter's machine to be sent again. {_SUBMIT_IT_ANEW}"
        )


def _is_here(folder: str | None) -> bool:
    return folder is not None and os.path.isdir(folder)


def _notebook_of(session: SessionView) -> Path | None:
    """A notebook's job is named after it, and runs in its folder, unless it was told otherwise."""
    if INPUT_FILE not in session.command:
        return None
    path = Path(session.workdir or "/", os.path.basename(session.name))
    if session.command[1] == INPUT_FILE and path.suffix == ".ipynb" and path.is_file():
        return path
    raise Conflict(
        f"The notebook, cell, function or input that was uploaded for {session.name} cannot be "
        f"reused. {_SUBMIT_IT_ANEW}"
    )


def _size_of(session: SessionView) -> dict[str, Any]:
    asked = session.requested
    return {
        "gpu": None if asked.gpu_memory else f"{asked.gpu:.3f}".rstrip("0").rstrip("."),
        "gpu_memory": _exactly(asked.gpu_memory),
        "gpu_model": asked.gpu_model,
        "cpu": asked.cpu or None,
        "memory": _exactly(asked.memory),
        "nodes": asked.nodes,
        "members": None if asked.nodes or asked.members == 1 else asked.members,
        "share_devices": asked.share_devices,
        "selector": asked.selector,
        "project": session.project,
        "pool": session.pool,
        "image": session.image,
        "priority": session.priority,
        "preemptible": session.preemptible,
        "time_limit": session.time_limit,
        "mounts": [
            f"{each.vfolder}/{each.path}".rstrip("/") + ":ro" * each.read_only
            for each in session.mounts
            if not each.automatic
        ],
    }


def _exactly(size: int) -> str | None:
    unit, scale = next(each for each in _UNITS if size % each[1] == 0)
    return f"{size // scale}{unit}" if size else None


def _differences(session: SessionView, notebook: Path | None) -> Iterator[str]:
    if session.secrets:
        names = listed([f"`{name}`" for name in session.secrets], "and")
        yield f"Secrets cannot be reused. Enter {names} again below, or it runs without."
    if session.has_copy:
        yield f"Its uploaded folder cannot be reused. `{session.workdir}` is sent as it is now."
    if notebook:
        yield f"It runs `{notebook.name}` as that is now saved."
    if not session.image:
        yield "It inherits no variables from where it was first submitted."
    if session.array:
        yield "It runs alone, without its array's variables."
    if session.after or session.start_at:
        yield "It waits for no other session, and for no start time."
