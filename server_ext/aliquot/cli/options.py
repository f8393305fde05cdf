"""The options that the commands which start sessions share, as flags and from `--file`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import typer

from aliquot.client.flags import FLAGS, PAIRED, merged_pairs

_ALTERNATIVES = ("gpu", "gpu_memory"), ("members", "nodes")
"""Either flag replaces what the file says of both."""


def option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, show_default=False)


def shared_flag(name: str) -> Any:
    flag = FLAGS[name]
    spelling = "--" + name.replace("_", "-")
    return typer.Option(spelling, metavar=flag.metavar, help=flag.help, show_default=False)


def options_of(parameters: Mapping[str, Any], file: Path | None, *apart: str) -> dict[str, Any]:
    """A command's flags over the file's options. Those `apart` are the command's own."""
    options: dict[str, Any] = {}
    if file:
        from aliquot.cli.session_file import read_session_file

        options = read_session_file(file)
    flags = {
        name: value
        for name, value in parameters.items()
        if name not in ("file", *apart) and _is_given(name, value)
    }
    for group in _ALTERNATIVES:
        if flags.keys() & group:
            options = {name: value for name, value in options.items() if name not in group}
    for name in PAIRED:
        key = FLAGS[name].adds_to or name
        if pairs := merged_pairs(options.pop(key, None), flags.pop(name, None), f"--{name}"):
            options[key] = pairs
    mounts = flags.pop("mount", None)
    if mounts and isinstance(options.setdefault("mounts", []), list):
        options["mounts"] += mounts
    return options | flags


def _is_given(name: str, value: object) -> bool:
    is_switch = name in FLAGS and FLAGS[name].metavar is None
    return bool(value) if is_switch else value not in (None, (), [])
