"""With whom an app or a service is shared."""

from collections.abc import Collection

from aliquot.control.access import Principal
from aliquot.control.team import Team
from aliquot.model.apps import Sharing
from aliquot.model.errors import NotFound, quoted, suggestion


def is_among(principal: Principal, owner: str, parties: Collection[str]) -> bool:
    return principal.name == owner or not {principal.name, *principal.projects}.isdisjoint(parties)


def changed(parties: tuple[str, ...], change: Sharing, team: Team) -> tuple[str, ...]:
    known = {*team.users, *team.projects}
    if change.party not in known | set(parties):
        hint = suggestion(change.party, known)
        raise NotFound(f"There is no user or project {quoted(change.party)}. {hint}")
    others = {each for each in parties if each != change.party}
    return tuple(sorted(others | {change.party} if change.shared else others))
