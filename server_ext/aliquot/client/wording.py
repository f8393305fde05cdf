"""Phrases about a session, for a terminal and for a notebook alike."""

from collections.abc import Sequence
from datetime import datetime

from aliquot.model.states import Reason
from aliquot.model.views import MemberView, MlflowRunView, SessionView


def clock(time: datetime | None) -> str | None:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S") if time else None


def first_few(names: Sequence[str], most: int) -> str:
    """As in `a, b and 3 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def place_of(member: MemberView) -> str:
    devices = ",".join(str(share.index) for share in member.gpus)
    return member.node + (f" GPU {devices}" if devices else "") + " (simulated)" * member.simulated


def how_it_waits(session: SessionView) -> str:
    if session.reason == Reason.START_TIME:
        return f"waits until {clock(session.start_at)}."
    if session.reason == Reason.DEPENDENCY and session.message:
        return session.message.removeprefix("It ")
    start = session.wait and session.wait.estimated_start
    place = f" in place {session.position}" if session.position else ""
    return f"waits{place}. {session.message}" + (
        f" It should start by {clock(start)}." if start else ""
    )


def run_of(run: MlflowRunView) -> str:
    which = f"run {run.run_id}" if run.run_id else "a run, yet to be made,"
    where = f"at {run.uri}{run.page or ''}" if run.uri else f"on the server of {run.project}"
    return f"{which} of the experiment {run.experiment!r}, {where}"
