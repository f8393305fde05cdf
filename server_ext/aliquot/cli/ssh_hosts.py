"""From a host name to a running member."""

from contextlib import suppress

from aliquot.cli.terminal import say
from aliquot.client.api import Api
from aliquot.client.wording import how_it_waits
from aliquot.model.errors import Conflict, Forbidden, NotFound, quoted, suggestion
from aliquot.model.states import State
from aliquot.model.views import SessionView


async def named_by(api: Api, name: str) -> tuple[SessionView, str | None]:
    """`ID` or `MEMBER.ID`. A session's name may have dots too, and comes first."""
    unfinished = await api.sessions()

    async def find(reference: str) -> SessionView:
        # ssh has put it in lower case.
        alike = {each.name for each in unfinished if each.name.lower() == reference}
        return await api.session(alike.pop() if len(alike) == 1 else reference)

    try:
        return await find(name), None
    except NotFound:
        member, _, rest = name.partition(".")
        with suppress(NotFound):
            return await find(rest), member
        raise


async def when_running(api: Api, session: SessionView, member: str | None) -> tuple[str, str]:
    """The session's id and the member's host name, once it has started."""
    if session.outline:
        raise Forbidden(f"`{session.name}` ({session.id}) belongs to {session.owner}.")
    if session.state is State.QUEUED:
        say(f"{session.name} {how_it_waits(session)}")
    if not _has_started(session):
        session = await api.wait(session.id, _has_started)
    if session.state is not State.RUNNING:
        why = f" {session.message}" if session.message else ""
        raise Conflict(f"{session.name} is {session.state}, not running.{why}")
    hosts = [each.host for each in session.members]
    if member and member not in hosts:
        hint = suggestion(member, hosts)
        raise NotFound(f"{session.name} has no member {quoted(member)}. {hint}")
    return session.id, member or hosts[0]


def _has_started(session: SessionView) -> bool:
    return session.state not in (State.QUEUED, State.STARTING)
