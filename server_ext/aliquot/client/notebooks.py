"""A notebook as a batch session. All that can be known to go wrong is refused before it queues."""

import ast
import json
import keyword
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from aliquot.client.api import Api
from aliquot.client.home import Home
from aliquot.client.options import given
from aliquot.client.parcels import Parcel, RequestT, command_for
from aliquot.model.errors import InvalidInput, quoted, suggestion
from aliquot.model.files import working_folder
from aliquot.model.text import as_name, read_text
from aliquot.programs import parameters

_ID = "{id}"
_ALTERNATIVES = ("gpu", "gpu_memory", "gpu_model"), ("image", "environment")


class NotebookJob:
    def __init__(
        self,
        path: Path,
        values: Mapping[str, object],
        output: str | PurePath | None,
        options: Mapping[str, object],
        written: Mapping[str, str] | None = None,
    ) -> None:
        """`written` are parameters as a person typed them."""
        notebook, options = _read(path), given(options)
        metadata = notebook.setdefault("metadata", {})
        kernel, size = _unwrapped(metadata.get("kernelspec", {}).get("name"))
        language = metadata.get("kernelspec", {}).get("language")
        language = language or metadata.get("language_info", {}).get("name", "python")
        is_python = str(language).lower() == "python"
        if is_python and options.keys() & {"environment", "image"}:
            kernel = None  # Its kernelspec would lead to another Python.

        texts = _as_texts(notebook["cells"], values, written or {})
        if texts and not is_python:
            raise InvalidInput(f"{path} is not in Python, so it cannot be given parameters.")
        _check(path, notebook["cells"], texts)
        self.options = {"name": as_name(path.name)} | _under(size, options)
        self.folder = os.path.dirname(os.path.abspath(path))
        """It runs there by default, as in JupyterLab. The caller's own paths keep their meaning."""
        if "workdir" in options:
            self.options["workdir"] = working_folder(os.getcwd(), str(options["workdir"]))
        if os.path.isdir(environment := str(options.get("environment", ""))):
            self.options["environment"] = os.path.abspath(environment)
        self.command = [*command_for(self.options), *map("=".join, texts.items())]

        self._copy = os.path.abspath(output or path.with_name(f"{path.stem}.{_ID}.ipynb"))
        if os.path.isdir(self._copy) or str(output).endswith("/"):
            self._copy = os.path.join(self._copy, f"{path.stem}.{_ID}.ipynb")
        if "array" in options and _ID not in self._copy and self._copy != os.devnull:
            raise InvalidInput(f"output: an array's sessions need a file each. Put {_ID} in it.")
        # It is relative so that it is among the outputs of a member that works in a copy.
        workdir = self.options.get("workdir", self.folder)
        self.is_an_output = Path(self._copy).is_relative_to(workdir)
        copy = os.path.relpath(self._copy, workdir) if self.is_an_output else self._copy
        is_wanted = self._copy != os.devnull
        settings = {"kernel": kernel, "is_python": is_python, "output": is_wanted and copy}
        self._parcel = Parcel("notebook", settings, json.dumps(notebook).encode())

    async def attach(self, api: Api, request: RequestT) -> RequestT:
        return await self._parcel.attach(api, request)

    def copy_of(self, session_id: str) -> Path:
        return Path(self._copy.replace(_ID, session_id))


def _read(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        notebook = json.loads(text)
    except json.JSONDecodeError as error:
        raise InvalidInput(
            f"{path} is not a notebook: {error.msg} at line {error.lineno}."
        ) from None
    except (ValueError, RecursionError):
        raise InvalidInput(f"{path} is not JSON of ordinary depth and size.") from None
    if isinstance(notebook, dict) and notebook.get("nbformat", 4) != 4:
        raise InvalidInput(f"{path} is of an old format. Open it in JupyterLab and save it.")
    with suppress(AttributeError, KeyError, TypeError, ValueError, OverflowError):
        for cell in notebook["cells"]:
            parameters.source_of(cell), set(parameters.tags_of(cell))
            if cell["cell_type"] == "code":
                cell["outputs"] = []
        notebook["nbformat_minor"] = int(notebook.get("nbformat_minor", 0))
        metadata = notebook.setdefault("metadata", {})
        metadata.get("language_info", {}).get("name")
        name = metadata.get("kernelspec", {}).get("name")
        if "nbformat" in notebook and isinstance(name, str | None):
            return dict(notebook)
    raise InvalidInput(f"{path} is JSON, but not a notebook.")


def _unwrapped(name: str | None) -> tuple[str | None, dict[str, Any]]:
    """The kernelspec to run, if not Python's own; and the size of one of Aliquot's."""
    if not name or not name.startswith("aliquot-"):
        return (None if name in ("", "python3") else name), {}
    from jupyter_core.paths import jupyter_path

    for folder in [*jupyter_path("kernels"), str(Home.find().kernelspecs)]:
        with suppress(OSError, ValueError, KeyError):
            spec = json.loads(Path(folder, name, "kernel.json").read_text())
            config = dict(spec["metadata"]["kernel_provisioner"].get("config", {}))
            return config.pop("kernel", None), config
    return None, {}


def _under(size: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """What is asked for wins over the size of the notebook's kernel."""
    asked = {name: value for name, value in options.items() if value not in ({}, [])}
    replaced = {name for group in _ALTERNATIVES if asked.keys() & group[:2] for name in group}
    return {name: value for name, value in size.items() if name not in replaced} | asked


def _as_texts(
    cells: list[parameters.Cell], values: Mapping[str, object], written: Mapping[str, str]
) -> dict[str, str]:
    texts, defaults = dict(written), parameters.defaults(cells)
    for name, text in written.items():
        default = defaults.get(name)
        if isinstance(default, ast.Constant) and isinstance(default.value, str):
            texts[name] = text if text[:1] in ("'", '"') else repr(text)  # `007` and `1.10` too.
        elif text in ("inf", "-inf"):  # It has no literal of its own.
            texts[name] = text.replace("inf", "1e999")
    for name, value in values.items():
        texts[name] = repr(str(value) if isinstance(value, PurePath) else value)
        try:
            ast.literal_eval(texts[name])
        except (ValueError, SyntaxError):
            raise InvalidInput(
                f"The parameter {name} is {quoted(value)}. Give numbers, strings, lists or dicts."
            ) from None
    return texts


def _check(path: Path, cells: list[parameters.Cell], texts: Mapping[str, str]) -> None:
    for name in texts:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise InvalidInput(f"{quoted(name)} cannot be a parameter: it is not a Python name.")
    try:
        parameters.place_for(cells, texts)
    except LookupError as error:
        hint = suggestion(name := error.args[0], parameters.defaults(cells))
        raise InvalidInput(f"{path} has no parameter {quoted(name)}. {hint}") from None
    except ValueError as error:
        raise InvalidInput(f"{path}: {error}") from None
