"""What an ended session gives back: for each rank a value, or an exception."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from aliquot.client.api import Api
from aliquot.model.errors import Forbidden, NotFound, SessionFailed
from aliquot.model.states import Reason, State
from aliquot.model.views import SessionView
from aliquot.programs.frames import OUTCOMES, Header, Reader


class _Outcome(NamedTuple):
    value: Any
    failed_at: float | None = None


async def fetch(api: Api, session: SessionView) -> list[bytes]:
    files = []
    for host in session.requested.hosts:
        try:
            files.append(await api.result(session.id, host))
        except NotFound:
            files.append(b"")
    is_pickled = any(file.startswith(OUTCOMES) for file in files)
    if is_pickled and session.owner != (await api.info()).user:
        raise Forbidden(
            f"{session.name} is {session.owner}'s, and reading its values would run their code."
        )
    return files


def values(session: SessionView, files: Sequence[bytes], return_exceptions: bool) -> list[Any]:
    """Unless exceptions are returned, the earliest is raised. The others are often its effects."""
    if any(file.startswith(OUTCOMES) for file in files):
        outcomes = _of_ranks(session, files)
    else:
        outcomes = [
            _of_command(session, *each) for each in zip(session.requested.hosts, files, strict=True)
        ]
    failures = [each for each in outcomes if each.failed_at is not None]
    if not return_exceptions:
        if failures:
            raise min(failures, key=lambda each: each.failed_at or 0).value
        if session.state is not State.SUCCEEDED:  # As when what it wrote could not be stored.
            raise _failure(session).value
    return [each.value for each in outcomes]


def _failure(session: SessionView, why: str | None = None, time: float = math.inf) -> _Outcome:
    why = why or session.message or "It left no value."
    verb = "was cancelled" if session.state is State.CANCELLED else session.state
    return _Outcome(
        SessionFailed(f"{session.name} ({session.id}) {verb}. {why}", session.reason), time
    )


def _of_command(session: SessionView, host: str, file: bytes) -> _Outcome:
    if session.state is not State.SUCCEEDED:
        return _failure(session)
    try:
        return _Outcome(json.loads(file) if file.strip() else None)
    except ValueError:
        return _failure(session, f"The result of {host} is not JSON. `aliquot result` prints it.")


def _of_ranks(session: SessionView, files: Sequence[bytes]) -> list[_Outcome]:
    marked = (file for file in files if file.startswith(OUTCOMES))
    records = [each for file in marked for each in Reader().feed(file[len(OUTCOMES) :])]
    count = max((header.get("world_size", 1) for header, _ in records), default=1)
    by_rank = {header["rank"]: (header, body) for header, body in records if "rank" in header}
    return [
        _of_rank(session, *by_rank[rank]) if rank in by_rank else _failure(session)
        for rank in range(count)
    ]


def _of_rank(session: SessionView, header: Header, body: bytes) -> _Outcome:
    from aliquot.programs import pickling

    if "failure" not in header:
        try:
            return _Outcome(pickling.loads(body))
        except Exception as error:
            return _failure(session, f"Rank {header['rank']}'s value cannot be read here: {error}")
    with suppress(Exception):  # Many exceptions cannot be built again from their arguments.
        if isinstance(raised := pickling.loads(body), Exception):  # A SystemExit would end us.
            raised.add_note(header["failure"])
            return _Outcome(raised, header["time"])
    is_own_fault = bool(body) or session.reason in (None, Reason.EXIT_CODE)
    return _failure(session, header["failure"] if is_own_fault else None, header["time"])
