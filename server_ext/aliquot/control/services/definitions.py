"""What each service should be: its record, its secrets, and the sessions made from those."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from aliquot.control.access import Principal
from aliquot.control.secret_files import SecretFiles, Secrets
from aliquot.control.submissions import Submissions
from aliquot.db import tables
from aliquot.db.database import Database
from aliquot.db.web_records import Records, Revision, ServiceRecord
from aliquot.model.errors import Conflict, InvalidInput
from aliquot.model.services import ServiceChange, ServiceRequest
from aliquot.model.spec import ReplicaSpec
from aliquot.model.validation import validated

_ADDED_TO = "env", "secrets", "labels"
_ALTERNATIVES = (
    {"gpu", "gpu_memory"},
    {"image", "environment"},
    {"members", "nodes"},
    {"caller", "bundle"},
)


class Definitions:
    def __init__(
        self,
        folder: Path,
        database: Database,
        submissions: Submissions,
        principal_of: Callable[[str], Principal],
    ) -> None:
        self._records = Records(database, tables.services, ServiceRecord)
        self._secrets, self._submissions = SecretFiles(folder), submissions
        self._principal_of = principal_of
        self.on_change: Callable[[str], None] = lambda _id: None
        self._erase_unused_secrets()

    @property
    def all(self) -> Mapping[str, ServiceRecord]:
        return self._records.all

    def uploads(self) -> Iterator[str | None]:
        """The ids of those that a later replica may need."""
        for revision in (each for service in self.all.values() for each in service.revisions):
            yield from (revision.request.get("bundle"), revision.request.get("input"))

    async def create(self, by: Principal, request: ServiceRequest) -> ServiceRecord:
        request = await self._submissions.vet(by, request)
        for service in self.all.values():
            if (service.owner, service.name) == (by.name, request.name):
                if _is_repeated(service, request):
                    return service
                raise Conflict(
                    f"You have a service {request.name}. `aliquot service update` changes it."
                )
        service_id, now = secrets.token_hex(6), time.time()
        first = self._revision(service_id, 1, request)
        service = ServiceRecord(
            service_id, by.name, request.name, request.replicas, first, now, now
        )
        return self.save(replace(service, idempotency_key=request.idempotency_key))

    async def update(self, service: ServiceRecord, change: ServiceChange) -> ServiceRecord:
        if _is_repeated(service, change):
            return service
        if change.name not in (None, service.name):
            raise InvalidInput("name: a service keeps its name, which is in its address.")
        given = change.model_dump(mode="json", exclude_unset=True, exclude={"name"})
        request = validated(ServiceRequest, _merged(self._fields_of(service), given))
        request = await self._submissions.vet(self._principal_of(service.owner), request)
        if (
            latest := self.all.get(service.id)
        ) is None or latest.last_number != service.last_number:
            raise Conflict(f"{service.name} was changed meanwhile. Look at it, and try again.")
        number = latest.last_number + 1
        updated = replace(
            latest,
            replicas=given.get("replicas", latest.replicas),
            current=self._revision(service.id, number, request),
            fallback=latest.current if latest.current.has_served else latest.fallback,
            last_number=number,
            problem=None,
            idempotency_key=change.idempotency_key,
            updated_at=time.time(),
        )
        return self.save(updated)

    def save(self, service: ServiceRecord) -> ServiceRecord:
        self._records.save(service)
        self._erase_unused_secrets()
        self.on_change(service.id)
        return service

    def remove(self, service: ServiceRecord) -> None:
        self._records.remove(service.id)
        self._erase_unused_secrets()
        self.on_change(service.id)

    async def submit_replica(self, service: ServiceRecord) -> None:
        """As its owner, and with the rights that they have now."""
        request = validated(ServiceRequest, self._fields_of(service))
        treatment = request.port, request.health, request.start_timeout, request.drain_timeout
        replica = ReplicaSpec(service.id, service.current.number, *treatment, request.resend)
        owner = replace(self._principal_of(service.owner), credential=f"service:{service.id}")
        await self._submissions.submit(owner, request, replica)

    def _revision(self, service_id: str, number: int, request: ServiceRequest) -> Revision:
        inherited = request.caller.variables if request.caller else None
        self._secrets.save([f"{service_id}-{number}"], Secrets(request.secrets, inherited))
        apart: Any = {"secrets": True, "caller": {"variables"}}
        apart |= {"replicas": True, "idempotency_key": True}
        return Revision(number, request.model_dump(mode="json", exclude_unset=True, exclude=apart))

    def _fields_of(self, service: ServiceRecord) -> dict[str, Any]:
        hidden = self._secrets.load(f"{service.id}-{service.current.number}")
        if hidden is None:
            raise Conflict(
                f"The secrets of {service.name} are not in this controller's state folder. Remove "
                "the service, and create it again."
            )
        fields = service.current.request | {"secrets": hidden.variables}
        if caller := fields.get("caller"):
            fields["caller"] = caller | {"variables": hidden.inherited or {}}
        return fields

    def _erase_unused_secrets(self) -> None:
        names = {f"{each.id}-{r.number}" for each in self.all.values() for r in each.revisions}
        self._secrets.keep_only(names)


def _is_repeated(service: ServiceRecord, request: ServiceRequest) -> bool:
    return bool(request.idempotency_key) and request.idempotency_key == service.idempotency_key


def _merged(before: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    replaced = {key for keys in _ALTERNATIVES if keys & given.keys() for key in keys}
    fields = {key: value for key, value in before.items() if key not in replaced} | given
    for key, other in (("env", "secrets"), ("secrets", "env")):
        before = before | {
            key: {k: v for k, v in before.get(key, {}).items() if k not in given.get(other, ())}
        }
    return fields | {key: before.get(key, {}) | given.get(key, {}) for key in _ADDED_TO}
