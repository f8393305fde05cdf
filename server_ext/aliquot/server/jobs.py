"""The jobs that JupyterLab submits: a command, a file, or what another session ran."""

import asyncio
import shlex
import sys
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from aliquot.client.api import Api
from aliquot.client.home import host_id
from aliquot.client.notebooks import NotebookJob
from aliquot.client.options import session_request
from aliquot.model.errors import InvalidInput, NotFound, quoted
from aliquot.model.fields import Name, Text
from aliquot.model.files import is_inside
from aliquot.model.requests import Demand, Mounts, Variables
from aliquot.model.text import as_name
from aliquot.model.views import SessionView
from aliquot.server.repeating import repetition_of

_INTERPRETERS = {".py": "python3", ".sh": "bash", ".R": "Rscript", ".jl": "julia"}
_WORK = {"command", "folder", "file", "arguments", "like"}


class Job(Demand):
    """Paths are as the file browser names them. Texts are split as a shell would, but by none."""

    command: Text | None = None
    folder: Text = ""
    file: Text | None = None
    """Instead of `command`: a notebook or a script, which runs in its own folder."""
    arguments: Text = ""
    """The script's; or the notebook's parameters, each as NAME=VALUE."""
    like: Name | None = None
    """Instead of `command`: a session to run again. What else is given replaces its options."""
    mounts: Mounts = ()
    secrets: Variables = Field(default={}, repr=False)
    mlflow: Text | None = None

    @model_validator(mode="after")
    def _runs_one_thing(self) -> Self:
        if [self.command, self.file, self.like].count(None) != 2:
            raise ValueError("Give one of command, file and like.")
        return self

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude=_WORK, exclude_unset=True)


async def submit(api: Api, job: Job, root: Path) -> SessionView:
    """As `aliquot run --detach` would."""
    if job.like is not None:
        return await _again(api, job, await api.session(job.like))
    if job.file is not None:
        return await _file(api, job, await asyncio.to_thread(_find, root, job.file))
    request = session_request(_words("command", job.command or ""), job.options)
    return await api.submit(request, workdir=str(root / job.folder.strip("/")))


async def _again(api: Api, job: Job, session: SessionView) -> SessionView:
    again = await asyncio.to_thread(repetition_of, session)
    options = again.options | job.options
    if again.notebook:
        return await _notebook(api, again.notebook, again.parameters, options)
    return await api.submit(session_request(session.command, options))


async def _file(api: Api, job: Job, path: Path) -> SessionView:
    arguments = _words("arguments", job.arguments)
    if path.suffix == ".ipynb":
        return await _notebook(api, path, arguments, job.options)
    if path.suffix not in _INTERPRETERS:
        endings = ", ".join([".ipynb", *_INTERPRETERS])
        raise InvalidInput(f"{quoted(path.name)} is not a notebook or a script ({endings}).")
    program = _INTERPRETERS[path.suffix]
    if path.suffix == ".py" and await _runs_beside_jupyter(api, job):
        program = sys.executable  # As its kernels do: its environment need not be on the PATH.
    options = job.options | {"name": as_name(path.name)}
    request = session_request([program, f"./{path.name}", *arguments], options)
    return await api.submit(request, workdir=str(path.parent))


async def _notebook(api: Api, path: Path, pairs: list[str], options: dict[str, Any]) -> SessionView:
    for pair in pairs:
        if "=" not in pair:
            raise InvalidInput(f"The parameter {quoted(pair)} has no value. Write NAME=VALUE.")
    written = dict(pair.split("=", 1) for pair in pairs)
    notebook = await asyncio.to_thread(NotebookJob, path, {}, None, options, written)
    # The form began with the size of its kernel, so a field that is empty now was emptied.
    emptied = {name: None for name, value in options.items() if value in (None, ())}
    request = session_request(notebook.command, notebook.options | emptied)
    return await api.submit(await notebook.attach(api, request), workdir=notebook.folder)


async def _runs_beside_jupyter(api: Api, job: Job) -> bool:
    size = job.model_dump(include=set(Demand.model_fields), exclude_unset=True)
    is_here = (await api.info()).host_id == host_id()
    return is_here and (await api.preview(Demand.model_validate(size))).image is None


def _find(root: Path, name: str) -> Path:
    if not (is_inside(name) and (root / name).is_file()):
        raise NotFound(f"The file browser has no file {quoted(name)}.")
    return root / name


def _words(field: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InvalidInput(f"{field}: {str(error).lower()}.") from None
