"""What `aliquot run` does besides, for a notebook."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from aliquot.cli.terminal import say
from aliquot.client.api import Api
from aliquot.client.notebooks import NotebookJob
from aliquot.model.errors import InvalidInput, NotFound, quoted
from aliquot.model.views import SessionView


def job_of(
    words: Sequence[str], pairs: Sequence[str], output: str | None, options: Mapping[str, Any]
) -> NotebookJob:
    if words[1:]:
        raise InvalidInput(
            f"A notebook takes no argument like {quoted(words[1])}. Write -p NAME=VALUE for each."
        )
    written = {}
    for pair in pairs:
        name, has_value, value = pair.partition("=")
        if not has_value:
            raise InvalidInput(f"-p {quoted(pair)} has no value. Write NAME=VALUE.")
        written[name.strip()] = value
    return NotebookJob(Path(words[0]), {}, output, options, written)


def where_the_copy_goes(job: NotebookJob, session: SessionView) -> str:
    copy = job.copy_of(session.id)
    if session.has_copy and job.is_an_output:
        fetch = shlex.join(
            ["aliquot", "cp", f"{session.id}:", os.path.relpath(session.workdir or ".")]
        )
        return f"When it has ended, `{fetch}` fetches {copy.name}."
    if session.workdir and not session.image:
        return f"The executed copy will be {copy}."
    return f"When it has ended, `aliquot result {session.id}` prints the executed copy."


async def bring_copy(api: Api, job: NotebookJob, session_id: str) -> None:
    """The member has written it already, unless that place is not one that it shares with us."""
    copy = job.copy_of(session_id)
    with suppress(NotFound):
        executed = await api.result(session_id)
        try:
            if not (copy.is_file() and copy.read_bytes() == executed):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(executed)
        except OSError as error:
            fix = f"`aliquot result {session_id}` prints it."
            raise InvalidInput(f"Cannot write {copy}: {error.strerror}. {fix}") from None
        say(f"The executed copy is {copy}.")
