"""Taking new sessions in, and saying what would become of one."""

import operator
import secrets
import sys
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from aliquot.control import admission, views
from aliquot.control.access import Access, Principal
from aliquot.control.audit import Audit
from aliquot.control.identities import Identities
from aliquot.control.inventory import Inventory
from aliquot.control.mlflow.parts import Mlflow
from aliquot.control.monitor import Monitor
from aliquot.control.scheduler import Scheduler
from aliquot.control.secret_files import SecretFiles
from aliquot.control.session_files import SessionFiles
from aliquot.control.sessions import Sessions
from aliquot.control.team import Team
from aliquot.control.terms import Terms
from aliquot.control.vfolders.mounts import Mounts
from aliquot.db.records import SessionRecord
from aliquot.engines.threads import to_the_end
from aliquot.model.errors import Conflict, Forbidden, NotFound, quoted
from aliquot.model.requests import ArrayRequest, Demand, PreviewRequest, SessionRequest
from aliquot.model.resources import Resource
from aliquot.model.spec import ReplicaSpec, SessionSpec
from aliquot.model.states import State
from aliquot.model.vfolders import Mount
from aliquot.model.views import Preview
from aliquot.scheduling.quotas import Party, parties_of

RequestT = TypeVar("RequestT", bound=SessionRequest)

_PATIENCE_FOR_A_RUN = 5


def _names(mounts: Iterable[Mount]) -> str:
    return ", ".join(mount.names[0] for mount in mounts)


class Submissions:
    def __init__(
        self,
        sessions: Sessions,
        inventory: Inventory,
        monitor: Monitor,
        scheduler: Scheduler,
        team: Team,
        identities: Identities,
        audit: Audit,
        secret_files: SecretFiles,
        files: SessionFiles,
        mounts: Mounts,
        mlflow: Mlflow,
    ) -> None:
        self._mounts, self._mlflow = mounts, mlflow
        self._sessions, self._inventory = sessions, inventory
        self._monitor, self._scheduler = monitor, scheduler
        self._team, self._identities, self._audit = team, identities, audit
        self._secrets, self._files = secret_files, files

    async def vet(self, principal: Principal, request: RequestT) -> RequestT:
        """Refuse what `submit` would. Returns it as it can be kept, to be submitted later."""
        terms = self._terms(principal, request)
        spec, _ = await admission.admit(request, (), self._inventory, terms)
        for upload in filter(None, [spec.bundle, spec.input]):
            self._files.bundle(upload)
        await self._mounts.look_ahead(principal, request.mounts)
        self._mounts.admit(principal, request.mounts)
        mounts = tuple(self._mounts.in_full(principal, each) for each in request.mounts)
        return request.model_copy(update={"project": spec.project, "mounts": mounts})

    async def submit(
        self, principal: Principal, request: SessionRequest, replica: ReplicaSpec | None = None
    ) -> list[SessionRecord]:
        """One session, or an array's."""
        parents = [each.id for name in request.after for each in self._parents(principal, name)]
        terms = self._terms(principal, request)
        spec, hidden = await admission.admit(request, parents, self._inventory, terms)
        for upload in filter(None, [spec.bundle, spec.input]):
            self._files.bundle(upload)
        specs = [replace(spec, replica=replica)]
        if isinstance(request, ArrayRequest):
            specs = admission.array_of(spec, request, secrets.token_hex(6))
        if Resource.GPU in spec.resources.kinds:
            await self._monitor.refresh_devices()
        if not (request.after or request.start_at):  # Or a sub-folder may yet be made.
            await self._mounts.look_ahead(principal, request.mounts)
        key, run, login = request.idempotency_key, None, dict[str, str]()
        if request.mlflow and not (key and self._earlier(principal, key, specs)):
            run, login = await self._mlflow.servers.admit(principal, request, spec, hidden)

        ids, added = [secrets.token_hex(6) for _ in specs], False
        try:
            await to_the_end(partial(self._secrets.save, ids, hidden))
            if key and (earlier := self._earlier(principal, key, specs)):
                return earlier
            specs = self._checked_last(principal, request, terms, specs)
            now, keys = time.time(), [key, *[None] * (len(specs) - 1)]
            records = [
                SessionRecord(each, principal.name, spec, key, now, mlflow=run)
                for each, spec, key in zip(ids, specs, keys, strict=True)
            ]
            self._mlflow.runs.keep_credentials(ids, login)
            self._sessions.add(records, partial(self._record, principal, records[0]))
            added = True
        finally:
            for each in () if added else ids:
                self._secrets.erase(each)
        self._scheduler.run()  # So that the answer already says where it runs, or why it waits.
        await self._mlflow.runs.made(ids[0], _PATIENCE_FOR_A_RUN)
        return [self._sessions.get(each) for each in ids]

    def _checked_last(
        self, principal: Principal, request: SessionRequest, terms: Terms, specs: list[SessionSpec]
    ) -> list[SessionSpec]:
        """With no await between this and the commit, so that nothing can change meanwhile."""
        is_disabled = self._team.user(principal.name).is_disabled
        if is_disabled or specs[0].project not in self._team.projects:
            raise Forbidden("Your user or your project has just been changed. Try again.")
        if terms.quotas:
            terms.check_queue(self._waiting(), len(specs))
        mounts, notes = self._mounts.admit(principal, request.mounts)
        return [replace(each, mounts=mounts, notes=(*each.notes, *notes)) for each in specs]

    def _record(self, principal: Principal, first: SessionRecord) -> None:
        spec = first.spec
        detail = {"project": spec.project} | (
            {"mounts": _names(spec.mounts)} if spec.mounts else {}
        )
        self._audit.record(
            principal, "submit", spec.array.id if spec.array else first.id, True, **detail
        )

    async def preview(self, principal: Principal, size: PreviewRequest) -> Preview:
        replaced = self._sessions.find(principal, size.replaces) if size.replaces else None
        if replaced:
            principal.require(Access.OWNER, replaced)
        terms = self._terms(principal, size)
        admitted = admission.admit_size(size, self._inventory, terms)
        await self._monitor.refresh_devices()
        newcomer = replace(admitted.session, arrival=sys.maxsize, since=time.time())
        verdict = self._scheduler.rehearse(terms.pool, newcomer, replaced.id if replaced else None)
        return views.preview(verdict, terms.pool, admitted.image, admitted.notes)

    def _terms(self, principal: Principal, size: Demand) -> Terms:
        return Terms.of(principal, size, self._team, self._identities.of(principal))

    def _waiting(self) -> Counter[Party]:
        queued = (each for each in self._sessions.live.values() if each.state is State.QUEUED)
        return Counter(p for each in queued for p in parties_of(each.owner, each.spec.project))

    def _parents(self, principal: Principal, reference: str) -> list[SessionRecord]:
        try:
            array = self._sessions.store.in_array(reference)
            return array or [self._sessions.find(principal, reference)]
        except NotFound as error:
            raise NotFound(f"after: {error.message}") from None

    def _earlier(
        self, principal: Principal, key: str, specs: list[SessionSpec]
    ) -> list[SessionRecord]:
        records = self._sessions.store.by_idempotency_key(principal.name, key)
        essence = operator.attrgetter("command", "resources", "layout")
        if records and [essence(each.spec) for each in records] != list(map(essence, specs)):
            raise Conflict(
                f"The idempotency key {quoted(key)} was used for {records[0].id}, which has "
                "another command or size. Use a new key."
            )
        return records
