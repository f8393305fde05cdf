"""A session's options as flags, which are the same on the command line and in magics."""

import os
from typing import NamedTuple

from aliquot.model.errors import InvalidInput, quoted


class Flag(NamedTuple):
    metavar: str | None
    """None for one that takes no value."""
    help: str
    adds_to: str | None = None
    """The option that gathers its values, if it can be repeated."""


FLAGS = {
    "gpu": Flag("AMOUNT", "GPUs: 0.25, 1/4, 25%, 2."),
    "gpu_memory": Flag("SIZE", "The smallest share with this much."),
    "gpu_model": Flag("MODEL", "Such as A100, or 'A100|H100'."),
    "cpu": Flag("AMOUNT", "CPUs to reserve."),
    "memory": Flag("SIZE", "Memory to reserve, and its limit."),
    "members": Flag("N", "N members, anywhere, started together."),
    "nodes": Flag("N", "N members on N machines."),
    "share_devices": Flag(None, "Members may share a GPU."),
    "selector": Flag("KEY=VALUE", "A label the node must have.", "selector"),
    "image": Flag("IMAGE", "Run in a container of this image."),
    "environment": Flag("ENV", "A conda or virtual environment."),
    "workdir": Flag("DIR", "By default the current folder."),
    "mount": Flag("NAME[/sub][:ro]", "A vfolder to mount.", "mounts"),
    "env": Flag("NAME[=VALUE]", "A visible variable.", "env"),
    "secret": Flag("NAME", "Pass a variable write-only.", "secrets"),
    "label": Flag("KEY=VALUE", "A label.", "labels"),
    "pool": Flag("NAME", "The pool to queue in."),
    "project": Flag("NAME", "The project it belongs to."),
    "time_limit": Flag("TIME", "Such as 90s, 2h30m or 1d."),
    "retries": Flag("N", "More attempts after a failure."),
    "priority": Flag("N", "Higher goes first. By default 0."),
    "preemptible": Flag(None, "It may be stopped and requeued."),
    "after": Flag("ID", "Start once this has succeeded.", "after"),
    "start_at": Flag("TIME", "22:00, 2027-03-01T22:00 or +2h."),
    "mlflow": Flag("EXPERIMENT", "Track it as a run of this experiment."),
    "name": Flag("NAME", "A name to find it by."),
}
PAIRED = "env", "secret", "label", "selector"
"""Each of their values is a name and what it stands for."""


def merged_pairs(from_file: object, pairs: list[str] | None, flag: str) -> object:
    """A file may give a mapping or, like the flag, a list of NAME or NAME=VALUE."""
    if isinstance(from_file, list):
        return merged_pairs(None, [*map(str, from_file), *(pairs or [])], flag)
    if not isinstance(from_file, dict | None):
        return from_file  # Validation says what is wrong with it.
    merged, selected = dict(from_file or {}), dict[str, str]()
    for pair in pairs or []:
        name, has_value, value = pair.partition("=")
        if not has_value and flag in ("--label", "--selector"):
            raise InvalidInput(f"{flag} {quoted(pair)} has no value. Write KEY=VALUE.")
        if not has_value and name not in os.environ:
            raise InvalidInput(f"{flag} {quoted(name)}: no such variable is set. Export it first.")
        if flag == "--selector" and selected.setdefault(name, value) != value:
            either = quoted(f"{name}={selected[name]}|{value}")
            raise InvalidInput(f"{flag} names {quoted(name)} twice. For either, write {either}.")
        merged[name] = value if has_value else os.environ[name]
    return merged
