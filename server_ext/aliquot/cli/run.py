"""`aliquot run`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from aliquot.cli.calling import call
from aliquot.cli.options import option, options_of, shared_flag
from aliquot.cli.terminal import print_json, say
from aliquot.model.errors import InvalidInput

if TYPE_CHECKING:
    from aliquot.client.api import Api


class RunCommand(TyperCommand):
    """All that follows a program is its own. A notebook has no arguments, so options may follow."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        found, _, _ = self.make_parser(ctx).parse_args(list(args))
        command = found.get("command")
        ctx.allow_interspersed_args = isinstance(command, tuple) and _is_notebook(command)
        return super().parse_args(ctx, args)


def _is_notebook(command: object) -> bool:
    first = command[0] if isinstance(command, list | tuple) and command else None
    return isinstance(first, str) and first.lower().endswith(".ipynb")


def run(
    context: typer.Context,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[--] COMMAND... | NOTEBOOK")
    ] = None,
    gpu: Annotated[str | None, shared_flag("gpu")] = None,
    gpu_memory: Annotated[str | None, shared_flag("gpu_memory")] = None,
    gpu_model: Annotated[str | None, shared_flag("gpu_model")] = None,
    cpu: Annotated[str | None, shared_flag("cpu")] = None,
    memory: Annotated[str | None, shared_flag("memory")] = None,
    members: Annotated[int | None, shared_flag("members")] = None,
    nodes: Annotated[int | None, shared_flag("nodes")] = None,
    share_devices: Annotated[bool, shared_flag("share_devices")] = False,
    selector: Annotated[list[str] | None, shared_flag("selector")] = None,
    image: Annotated[str | None, shared_flag("image")] = None,
    environment: Annotated[str | None, shared_flag("environment")] = None,
    workdir: Annotated[str | None, shared_flag("workdir")] = None,
    mount: Annotated[list[str] | None, shared_flag("mount")] = None,
    env: Annotated[list[str] | None, shared_flag("env")] = None,
    secret: Annotated[list[str] | None, shared_flag("secret")] = None,
    label: Annotated[list[str] | None, shared_flag("label")] = None,
    pool: Annotated[str | None, shared_flag("pool")] = None,
    project: Annotated[str | None, shared_flag("project")] = None,
    time_limit: Annotated[str | None, shared_flag("time_limit")] = None,
    retries: Annotated[int | None, shared_flag("retries")] = None,
    priority: Annotated[int | None, shared_flag("priority")] = None,
    preemptible: Annotated[bool, shared_flag("preemptible")] = False,
    after: Annotated[list[str] | None, shared_flag("after")] = None,
    start_at: Annotated[str | None, shared_flag("start_at")] = None,
    array: Annotated[str | None, option("INDEXES", "A session for each, as in 0-9.")] = None,
    array_limit: Annotated[int | None, option("N", "How many of those run at once.")] = None,
    name: Annotated[str | None, shared_flag("name")] = None,
    mlflow: Annotated[str | None, shared_flag("mlflow")] = None,
    parameter: Annotated[
        list[str] | None,
        typer.Option("--parameter", "-p", metavar="NAME=VALUE", help="A notebook's parameter."),
    ] = None,
    output: Annotated[str | None, option("FILE", "A notebook's executed copy.")] = None,
    file: Annotated[Path | None, option("YAML", "Options and command; flags win.")] = None,
    detach: Annotated[
        bool, typer.Option("--detach", "-d", help="Print the id and return.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="With --detach, print JSON.")] = False,
) -> None:
    """Run a command or a notebook on a share; stream its output and exit with its code."""
    from aliquot.cli import following
    from aliquot.client.options import array_request, session_request
    from aliquot.client.wording import how_it_waits, run_of
    from aliquot.model.requests import ArrayRequest

    options = options_of(context.params, file, "parameter", "output", "detach", "as_json")
    if not command and not file:
        raise InvalidInput("There is no command. Try `aliquot run --gpu 0.25 -- python train.py`.")
    is_array = "array" in options
    if "array_limit" in options and not is_array:
        raise InvalidInput("--array-limit needs --array, such as --array 0-9.")
    if as_json and not (detach or is_array):
        raise InvalidInput("--json needs --detach: otherwise standard output is the command's.")
    words, notebook = options.pop("command", None), None
    if _is_notebook(words):
        from aliquot.cli import notebooks

        notebook = notebooks.job_of(words, parameter or [], output, options)
        words, options = notebook.command, notebook.options
    elif parameter or output:
        raise InvalidInput("--parameter and --output are for a notebook: `aliquot run a.ipynb`.")
    request = (array_request if is_array else session_request)(words, options)
    if any("=" in pair for pair in secret or []):
        say("Other accounts can see a command line. Export the variable, and give only its name.")

    async def submit(api: "Api") -> int:
        since = time.time()
        complete = await notebook.attach(api, request) if notebook else request
        folder = notebook.folder if notebook else None
        if isinstance(complete, ArrayRequest):
            sessions = await api.submit_array(complete, folder)
        else:
            sessions = [await api.submit(complete, workdir=folder)]
        session = sessions[0]
        for note in [*session.notes, *(await api.info()).warnings]:
            say(note)
        if session.mlflow and not session.array:
            say(f"MLflow: {run_of(session.mlflow)}")
        if session.array:
            say(f"Submitted {len(sessions)} sessions. `wait` and `stop` take the array's id.")
            print_json(sessions) if as_json else print(session.array.id)
            return 0
        if not detach:
            code = await following.run_in_foreground(api, session, since)
            if notebook:
                await notebooks.bring_copy(api, notebook, session.id)
            return code
        if notebook:
            say(notebooks.where_the_copy_goes(notebook, session))
        if session.state == "queued":
            say(f"It {how_it_waits(session)}")
        elif session.state.ended:
            following.report_end(session)
        if as_json:
            print_json(session)
        else:
            print(session.id)
        return 0

    raise typer.Exit(call(submit))
