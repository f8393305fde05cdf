"""All services: finding and showing them, and a keeper for each."""

import time
from collections.abc import Callable
from dataclasses import replace

from aliquot.control.access import Principal
from aliquot.control.members import Members
from aliquot.control.services.definitions import Definitions
from aliquot.control.services.keeper import Keeper
from aliquot.control.services.replica import Replica
from aliquot.control.services.rollout import Standing
from aliquot.control.sessions import Sessions
from aliquot.control.team import Team
from aliquot.control.views import as_time
from aliquot.control.web import audience
from aliquot.db.records import SessionRecord
from aliquot.db.web_records import ServiceRecord
from aliquot.model.apps import Sharing
from aliquot.model.errors import Conflict, Forbidden, InvalidInput, NotFound, quoted
from aliquot.model.services import ReplicaView, ServiceState, ServiceView
from aliquot.model.views import API_PATH

_NO_ROOM = (
    "The new revision waits for room, and the only replica is not stopped for it. Free some, or "
    "scale to 0 and back."
)


class Services:
    def __init__(
        self,
        definitions: Definitions,
        sessions: Sessions,
        members: Members,
        team: Team,
        message_of: Callable[[SessionRecord], str | None],
        schedule: Callable[[], None],
        announce: Callable[[], None],
    ) -> None:
        self.definitions, self._team, self._message_of = definitions, team, message_of
        self._for_keepers = definitions, sessions, members, schedule, announce
        self._keepers: dict[str, Keeper] = {}
        definitions.on_change = lambda service_id: self.keeper_of(service_id).wake()
        sessions.observe(self._notice)
        for service_id in definitions.all:
            self.keeper_of(service_id)

    @property
    def want_replicas(self) -> bool:
        return any(each.replicas for each in self.definitions.all.values())

    def close(self) -> None:
        for keeper in self._keepers.values():
            keeper.close()

    def keeper_of(self, service_id: str) -> Keeper:
        self._keepers = {key: each for key, each in self._keepers.items() if not each.task.done()}
        if service_id not in self._keepers:
            self._keepers[service_id] = Keeper(service_id, *self._for_keepers)
        return self._keepers[service_id]

    def listed(self, principal: Principal) -> list[ServiceRecord]:
        return [
            each
            for each in self.definitions.all.values()
            if principal.is_admin or audience.is_among(principal, each.owner, each.shared_with)
        ]

    def find(self, principal: Principal, reference: str) -> ServiceRecord:
        """By id or full name; else the caller's own by name; else the only one shared with them."""
        named = []
        for service in self.listed(principal):
            if reference in (service.id, service.full_name):
                return service
            # An administrator's `rm chat` must not fall on a stranger's.
            is_theirs = audience.is_among(principal, service.owner, service.shared_with)
            named += [service] * (is_theirs and service.name == reference)
        found = [each for each in named if each.owner == principal.name] or named
        if not found:
            raise NotFound(f"You have no service {quoted(reference)}. See `aliquot service ls`.")
        if len(found) > 1:
            names = " or ".join(each.full_name for each in found)
            raise InvalidInput(f"{quoted(reference)} may mean {names}. Say which.", "ambiguous")
        return found[0]

    def require_owner(self, principal: Principal, service: ServiceRecord) -> None:
        if not _may_manage(principal, service):
            raise Forbidden(f"{service.name} belongs to {service.owner}.")

    def scale(self, service: ServiceRecord, replicas: int) -> ServiceRecord:
        return self.definitions.save(replace(service, replicas=replicas, updated_at=time.time()))

    def share(self, service: ServiceRecord, change: Sharing) -> ServiceRecord:
        parties = audience.changed(service.shared_with, change, self._team)
        return self.definitions.save(replace(service, shared_with=parties))

    def check_none_in(self, project: str) -> None:
        for service in self.definitions.all.values():
            if service.current.request["project"] == project:
                raise Conflict(f"The service {service.full_name} is still in it.")

    def forget_party(self, name: str) -> None:
        for service in [each for each in self.definitions.all.values() if name in each.shared_with]:
            self.share(service, Sharing(party=name, shared=False))

    def view(self, principal: Principal, service: ServiceRecord) -> ServiceView:
        keeper, is_own = self.keeper_of(service.id), _may_manage(principal, service)
        replicas = list(keeper.replicas.values())
        state, message = self._state(service, keeper)
        return ServiceView(
            id=service.id,
            name=service.name,
            full_name=service.full_name,
            owner=service.owner,
            project=service.current.request["project"],
            path=f"{API_PATH}services/{service.full_name}/proxy/",
            state=state,
            message=(message or service.problem) if is_own else None,
            replicas=service.replicas,
            ready=sum(each.standing is Standing.READY for each in replicas),
            revision=service.current.number,
            rolled_back_from=service.last_number if service.problem else None,
            labels=service.current.request.get("labels", {}) if is_own else {},
            shared_with=list(service.shared_with),
            sessions=list(map(self._replica_view, replicas)) if is_own else [],
            created_at=as_time(service.created_at),
            updated_at=as_time(service.updated_at),
        )

    def _state(self, service: ServiceRecord, keeper: Keeper) -> tuple[ServiceState, str | None]:
        if not service.replicas:
            return ServiceState.STOPPED, None
        ready = [each for each in keeper.replicas.values() if each.standing is Standing.READY]
        current = [each for each in ready if each.spec.revision == service.current.number]
        if len(current) == len(ready) >= service.replicas:
            return ServiceState.READY, None
        queued = [each for each in keeper.replicas.values() if each.standing is Standing.QUEUED]
        message = keeper.setback.message if keeper.setback else None
        if queued:
            is_stuck = len(ready) == 1 and not current
            message = f"{_NO_ROOM * is_stuck} {self._message_of(queued[0].record) or ''}".strip()
        if len(current) < len(ready):
            return ServiceState.UPDATING, message
        if not keeper.setback:
            return ServiceState.STARTING, message
        return ServiceState.DEGRADED if ready else ServiceState.FAILING, message

    def _replica_view(self, replica: Replica) -> ReplicaView:
        return ReplicaView(
            session_id=replica.id,
            revision=replica.spec.revision,
            state=replica.standing,
            message=self._message_of(replica.record) or replica.last_failure,
            requests=replica.requests,
        )

    def _notice(self, record: SessionRecord) -> None:
        if record.spec.replica:
            self.keeper_of(record.spec.replica.service).notice(record)


def _may_manage(principal: Principal, service: ServiceRecord) -> bool:
    return principal.is_admin or principal.name == service.owner
