"""`aliquot run`."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from aliquot.cli.calling import call
from aliquot.cli.terminal import print_json, say
from aliquot.model.errors import InvalidInput, quoted

if TYPE_CHECKING:
    from aliquot.client.api import Api


def _option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, show_default=False)


def _flag(name: str, description: str) -> Any:
    return typer.Option(name, help=description)


def run(
    command: Annotated[list[str] | None, typer.Argument(metavar="[--] COMMAND...")] = None,
    gpu: Annotated[str | None, _option("AMOUNT", "GPUs: 0.25, 1/4, 25%, 2.")] = None,
    gpu_memory: Annotated[str | None, _option("SIZE", "The smallest share with this much.")] = None,
    gpu_model: Annotated[str | None, _option("MODEL", "Such as A100, or 'A100|H100'.")] = None,
    cpu: Annotated[str | None, _option("AMOUNT", "CPUs to reserve.")] = None,
    memory: Annotated[str | None, _option("SIZE", "Memory to reserve, and its limit.")] = None,
    members: Annotated[int | None, _option("N", "N members, anywhere, started together.")] = None,
    nodes: Annotated[int | None, _option("N", "N members on N machines.")] = None,
    share_devices: Annotated[bool, _flag("--share-devices", "Members may share a GPU.")] = False,
    selector: Annotated[
        list[str] | None, _option("KEY=VALUE", "A label the node must have.")
    ] = None,
    image: Annotated[str | None, _option("IMAGE", "Run in a container of this image.")] = None,
    environment: Annotated[str | None, _option("ENV", "A conda or virtual environment.")] = None,
    workdir: Annotated[str | None, _option("DIR", "By default the current folder.")] = None,
    mount: Annotated[list[str] | None, _option("NAME[/sub][:ro]", "A vfolder to mount.")] = None,
    env: Annotated[list[str] | None, _option("NAME[=VALUE]", "A visible variable.")] = None,
    secret: Annotated[list[str] | None, _option("NAME", "Pass a variable write-only.")] = None,
    label: Annotated[list[str] | None, _option("KEY=VALUE", "A label.")] = None,
    pool: Annotated[str | None, _option("NAME", "The pool to queue in.")] = None,
    project: Annotated[str | None, _option("NAME", "The project it belongs to.")] = None,
    time_limit: Annotated[str | None, _option("TIME", "Such as 90s, 2h30m or 1d.")] = None,
    retries: Annotated[int | None, _option("N", "More attempts after a failure.")] = None,
    priority: Annotated[int | None, _option("N", "Higher goes first. By default 0.")] = None,
    preemptible: Annotated[bool, _flag("--preemptible", "It may be stopped and requeued.")] = False,
    after: Annotated[list[str] | None, _option("ID", "Start once this has succeeded.")] = None,
    start_at: Annotated[str | None, _option("TIME", "22:00, 2027-03-01T22:00 or +2h.")] = None,
    array: Annotated[str | None, _option("INDEXES", "A session for each, as in 0-9.")] = None,
    array_limit: Annotated[int | None, _option("N", "How many of those run at once.")] = None,
    name: Annotated[str | None, _option("NAME", "A name to find it by.")] = None,
    file: Annotated[Path | None, _option("YAML", "Options and command; flags win.")] = None,
    detach: Annotated[
        bool, typer.Option("--detach", "-d", help="Print the id and return.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="With --detach, print JSON.")] = False,
) -> None:
    """Run a command on a share; stream its output and exit with its code."""
    from aliquot.cli import following
    from aliquot.client.options import array_request, session_request
    from aliquot.model.requests import ArrayRequest

    options: dict[str, Any] = {}
    if file:
        from aliquot.cli.session_file import read_session_file

        options = read_session_file(file)
    if gpu is not None or gpu_memory is not None:  # Either flag replaces the file's share.
        options |= {"gpu": gpu, "gpu_memory": gpu_memory}
    if members is not None or nodes is not None:
        options |= {"members": members, "nodes": nodes}
    flags = {
        "command": command or None,
        "gpu_model": gpu_model,
        "cpu": cpu,
        "memory": memory,
        "image": image,
        "environment": environment,
        "workdir": workdir,
        "pool": pool,
        "project": project,
        "time_limit": time_limit,
        "retries": retries,
        "name": name,
        "share_devices": share_devices or None,
        "priority": priority,
        "preemptible": preemptible or None,
        "after": after or None,
        "start_at": start_at,
        "array": array,
        "array_limit": array_limit,
    }
    options |= {key: value for key, value in flags.items() if value is not None}
    options["env"] = _merged(options.get("env"), env, "--env")
    options["secrets"] = _merged(options.get("secrets"), secret, "--secret")
    options["labels"] = _merged(options.get("labels"), label, "--label")
    options["selector"] = _merged(options.get("selector"), selector, "--selector")
    if mount and isinstance(options.setdefault("mounts", []), list):
        options["mounts"] += mount
    if not command and not file:
        raise InvalidInput("There is no command. Try `aliquot run --gpu 0.25 -- python train.py`.")
    is_array = "array" in options
    if "array_limit" in options and not is_array:
        raise InvalidInput("--array-limit needs --array, such as --array 0-9.")
    if as_json and not (detach or is_array):
        raise InvalidInput("--json needs --detach: otherwise standard output is the command's.")
    request = (array_request if is_array else session_request)(
        options.pop("command", None), options
    )
    if any("=" in pair for pair in secret or []):
        say("Other accounts can see a command line. Export the variable, and give only its name.")

    async def submit(api: "Api") -> int:
        since = time.time()
        if isinstance(request, ArrayRequest):
            sessions = await api.submit_array(request)
        else:
            sessions = [await api.submit(request)]
        session = sessions[0]
        for note in [*session.notes, *(await api.info()).warnings]:
            say(note)
        if session.array:
            say(f"Submitted {len(sessions)} sessions. `wait` and `stop` take the array's id.")
            print_json(sessions) if as_json else print(session.array.id)
            return 0
        if not detach:
            return await following.run_in_foreground(api, session, since)
        if session.state == "queued":
            say(f"It {following.how_it_waits(session)}")
        elif session.state.ended:
            following.report_end(session)
        if as_json:
            print_json(session)
        else:
            print(session.id)
        return 0

    raise typer.Exit(call(submit))


def _merged(from_file: object, pairs: list[str] | None, flag: str) -> object:
    """A file may give a mapping or, like the flag, a list of NAME or NAME=VALUE."""
    if isinstance(from_file, list):
        return _merged(None, [*map(str, from_file), *(pairs or [])], flag)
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
