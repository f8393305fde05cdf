"""What one user may ask for in one project."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeVar

from aliquot.control.access import Principal
from aliquot.control.identities import Identity
from aliquot.control.team import Team
from aliquot.model.errors import Conflict, Forbidden, InvalidInput, NotFound, quoted
from aliquot.model.quantities import format_duration
from aliquot.model.requests import Demand
from aliquot.model.resources import Resource
from aliquot.model.states import Reason
from aliquot.model.team import DEFAULT_PROJECT, Project, Quota
from aliquot.scheduling.cluster import Cluster
from aliquot.scheduling.parties import Waiting
from aliquot.scheduling.quotas import Party, demand_of, exceeded, parties_of, written

DemandT = TypeVar("DemandT", bound=Demand)


def usual_project(principal: Principal) -> str | None:
    own = principal.session and principal.session.spec.project
    return min(
        principal.projects,
        key=lambda name: (name != own, name != DEFAULT_PROJECT, name),
        default=None,
    )


@dataclass(frozen=True)
class Terms:
    owner: str
    project: Project
    pool: str
    identity: Identity
    quotas: Mapping[Party, Quota]

    @classmethod
    def of(cls, principal: Principal, size: Demand, team: Team, identity: Identity) -> "Terms":
        name = size.project or usual_project(principal)
        if name is None:
            raise Forbidden("You are in no project. Ask an administrator to add you to one.")
        try:
            project = team.project(name, None if principal.is_admin else principal.projects)
        except NotFound as error:
            raise InvalidInput(f"project: {error.message}") from None
        pools = project.pools
        pool = size.pool or (pools[0] if pools and "default" not in pools else "default")
        if pools is not None and pool not in pools:
            allowed = ", ".join(pools) or "none"
            raise Forbidden(f"The project {name} may not use the pool {pool}. It has: {allowed}.")
        parties = (party for party in parties_of(principal.name, name) if party in team.quotas)
        quotas = {party: team.quotas[party] for party in parties}
        return cls(principal.name, project, pool, identity, quotas)

    def applied_to(self, size: DemandT, notes: list[str]) -> DemandT:
        """With the time limit and the priority that the quotas give to one who names none."""
        time_limit, priority = size.time_limit, size.priority
        for whose, longest in self._limits("time_limit"):
            limit = f"{whose} allows {format_duration(longest)} for one run"
            if size.time_limit and size.time_limit > longest:
                raise _refused(f"time_limit: {limit}. Ask for no more.")
            if time_limit is None or time_limit > longest:
                time_limit = longest
                notes[:] = [f"Its time limit is the longest, as {limit}."]
        for whose, highest in self._limits("priority"):
            if size.priority > highest and size.priority:
                raise _refused(f"priority: {whose} allows at most {highest}.")
            priority = min(priority, highest)
        return size.model_copy(update={"time_limit": time_limit, "priority": priority})

    def check(self, session: Waiting, image: str | None, cluster: Cluster) -> None:
        """Refuse what no amount of waiting would let start."""
        patterns = self.project.images
        if image and patterns is not None and not any(_matches(image, each) for each in patterns):
            raise Forbidden(
                f"The project {self.project.name} may not use the image {quoted(image)}. "
                f"It has: {', '.join(patterns) or 'none'}."
            )
        for whose, running in self._limits("running"):
            if not running:
                raise _refused(f"Nothing can start, as {whose} lets none run.")
        for resource in (Resource.CPU, Resource.MEMORY):
            for whose, _ in self._limits(resource):
                if not all(getattr(part.resources, resource) for part in session.parts()):
                    raise _refused(
                        f"{resource}: {whose} limits this, so say how much. Or ask an "
                        f"administrator to set the pool's {resource}_per_gpu."
                    )
        for party, quota in () if session.preemptible else self.quotas.items():
            if over := exceeded(quota, demand := demand_of(session, cluster)):
                raise _refused(
                    f"That is {written(over, getattr(demand, over))}, and {_whose(party)} "
                    f"is {written(over, getattr(quota, over))}. Ask for no more, or submit "
                    "a preemptible job, which may borrow idle capacity."
                )

    def check_queue(self, waiting: Mapping[Party, int], more: int) -> None:
        for party, quota in self.quotas.items():
            if quota.waiting is not None and waiting[party] + more > quota.waiting:
                raise Conflict(
                    f"That would make {waiting[party] + more} sessions in the queue, and "
                    f"{_whose(party)} allows {quota.waiting}. Submit fewer, or wait for some to "
                    "start.",
                    code=Reason.QUOTA,
                )

    def _limits(self, name: str) -> Iterator[tuple[str, int]]:
        for party, quota in self.quotas.items():
            if (limit := getattr(quota, name)) is not None:
                yield _whose(party), limit


def _whose(party: Party) -> str:
    return "your quota" if party.kind == "user" else f"the quota of {party}"


def _refused(message: str) -> InvalidInput:
    return InvalidInput(message, code=Reason.QUOTA)


def _matches(image: str, pattern: str) -> bool:
    """A pattern that names no version allows all."""
    repository = re.sub(r"(:[^/@]*)?(@.*)?$", "", image)
    return fnmatchcase(image, pattern) or fnmatchcase(repository, pattern)
