"""Which vfolders there are, what they are called, and who may do what with each."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from aliquot.control.access import Access, Principal
from aliquot.control.audit import Audit
from aliquot.db.vfolder_store import VfolderStore
from aliquot.model.errors import Conflict, Forbidden, InvalidInput, NotFound, quoted, suggestion
from aliquot.model.team import ProjectRole
from aliquot.model.vfolders import EVERYONE, Mode, Vfolder, VfolderState, split_reference
from aliquot.storage.tree import is_within

_LISTED = 10
_IN_USE = VfolderState.READY, VfolderState.CLONING, VfolderState.MOVING


def _own_mode(principal: Principal, vfolder: Vfolder) -> Mode | None:
    """What they have without being an administrator."""
    parties = {principal.name, *principal.projects}
    if vfolder.owner in parties:
        return Mode.READ_WRITE
    modes = {mode for party, mode in vfolder.shares.items() if party in (*parties, EVERYONE)}
    return Mode.READ_WRITE if Mode.READ_WRITE in modes else next(iter(modes), None)


def is_intruding(principal: Principal, vfolder: Vfolder) -> bool:
    return _own_mode(principal, vfolder) is None


def why_read_only(principal: Principal, vfolder: Vfolder, path: str | None = None) -> str | None:
    """Why they may not write that path, or all that is below it; with no path, anything."""
    if not vfolder.is_writable:
        return "it presents existing data, and was not made with --writable"
    if not principal.is_admin and _own_mode(principal, vfolder) is not Mode.READ_WRITE:
        return "it is shared with you read-only"
    for mount in principal.session.spec.mounts if principal.session else ():
        overlaps = is_within(path or "", mount.path) or (
            path is not None and is_within(mount.path, path)
        )
        if mount.vfolder == vfolder.id and mount.read_only and overlaps:
            return "this session mounts it read-only"
    return None


def may_manage(principal: Principal, vfolder: Vfolder) -> bool:
    mounts = principal.session.spec.mounts if principal.session else ()
    if any(mount.vfolder == vfolder.id and mount.read_only for mount in mounts):
        return False
    role = principal.projects.get(vfolder.owner)
    made_it = role is not None and vfolder.creator == principal.name
    is_owner = vfolder.owner == principal.name
    return principal.is_admin or is_owner or role is ProjectRole.ADMIN or made_it


def require_settled(vfolder: Vfolder) -> None:
    if vfolder.state is VfolderState.MOVING:
        raise Conflict(
            f"{vfolder.full_name} is being moved to another volume. Until that is done, it can "
            "only be read, through vfolder://.",
            "moving",
        )


def require_writing(principal: Principal, vfolder: Vfolder, path: str | None) -> None:
    require_settled(vfolder)
    if why := why_read_only(principal, vfolder, path):
        raise Forbidden(f"You cannot write to {vfolder.full_name}: {why}.", code="read-only")


def require(principal: Principal, access: Access, vfolder: Vfolder) -> None:
    """Whoever has found it may read it. Writing also depends on the path."""
    if access is Access.WRITER:
        require_writing(principal, vfolder, None)
    if access is Access.MANAGER and not may_manage(principal, vfolder):
        raise Forbidden(f"Only those who manage {vfolder.full_name} may do that.")
    if access is not Access.MANAGER and vfolder.state is VfolderState.CLONING:
        raise Conflict(f"{vfolder.full_name} is still being cloned.")


class Catalogue:
    """All in memory."""

    def __init__(self, store: VfolderStore, audit: Audit, on_change: Callable[[], object]) -> None:
        self._store, self._audit, self._on_change = store, audit, on_change
        self._all = {vfolder.id: vfolder for vfolder in store.vfolders()}
        self._unsaved: set[str] = set()
        self.changes = 0

    @property
    def all(self) -> Mapping[str, Vfolder]:
        return self._all

    def get(self, vfolder_id: str) -> Vfolder:
        if vfolder_id not in self._all:
            raise NotFound("The vfolder has been purged.")
        return self._all[vfolder_id]

    def visible(
        self, principal: Principal, *, trashed: bool = False, everyones: bool = False
    ) -> Iterator[Vfolder]:
        """An administrator's are their own too, unless they ask for everyone's."""
        for vfolder in self._all.values():
            is_theirs = (everyones and principal.is_admin) or not is_intruding(principal, vfolder)
            is_wanted = (vfolder.state in _IN_USE) != trashed
            if is_theirs and is_wanted and (not trashed or may_manage(principal, vfolder)):
                yield vfolder

    def find(self, principal: Principal, reference: str, *, trashed: bool = False) -> Vfolder:
        """One that they may not read is said not to exist."""
        owner, name = split_reference(reference)
        among = list(self.visible(principal, trashed=trashed, everyones=True))
        near = [v for v in among if v.owner == owner or not (owner or is_intruding(principal, v))]
        found = [each for each in among if each.id == reference]
        found = found or [each for each in near if name in (each.name, *each.former_names)]
        if len({each.owner for each in found}) > 1:
            names = " and ".join(sorted({each.full_name for each in found})[:5])
            raise InvalidInput(f"{quoted(name)} matches {names}. Use a full name.", "ambiguous")
        if found:
            return max(found, key=lambda each: (each.name == name, each.trashed_at or 0))
        if trashed:
            raise NotFound(
                f"Your trash has no {quoted(reference)}. See `aliquot vfolder ls --trash`."
            )
        hint = "`aliquot vfolder create` makes one."
        if any(reference in (v.name, v.full_name) for v in self.visible(principal, trashed=True)):
            hint = "It is in the trash: `aliquot vfolder restore` brings it back."
        elif known := [v.full_name if owner else v.name for v in self.visible(principal)]:
            is_helpful = len(known) <= _LISTED or get_close_matches(reference[:200], known)
            hint = suggestion(reference, known) if is_helpful else "See `aliquot vfolder ls`."
        raise NotFound(f"You have no vfolder {quoted(reference)}. {hint}")

    def making_way(self, vfolder: Vfolder, *, reuse_name: bool) -> list[Vfolder]:
        """The others that must change for it to have its name, as they would be."""
        changed = []
        for other in self._all.values():
            if other.id == vfolder.id or other.owner != vfolder.owner or other.state not in _IN_USE:
                continue
            if other.name == vfolder.name:
                raise Conflict(f"There is a vfolder {other.full_name} already.", "exists")
            if vfolder.name in other.former_names:
                if not reuse_name:
                    raise Conflict(
                        f"{vfolder.full_name} still leads to {other.full_name}, which was renamed. "
                        "To take the name from it, give --reuse-name.",
                        "exists",
                    )
                left = tuple(name for name in other.former_names if name != vfolder.name)
                changed.append(replace(other, former_names=left))
        return changed

    def save(self, by: Principal, action: str, *changed: Vfolder, **detail: Any) -> None:
        """The audit log names the first."""
        with self._store.transaction():
            for vfolder in changed:
                self._store.save(vfolder)
            self._audit.record(by, action, changed[0].full_name, **detail)
        self._all |= {vfolder.id: vfolder for vfolder in changed}
        self.announce()

    def update(self, vfolder_id: str, **fields: Any) -> None:
        """For what follows from a request that is in the audit log already."""
        self._store.save(vfolder := replace(self.get(vfolder_id), **fields))
        self._all[vfolder_id] = vfolder
        self.announce()

    def count(self, vfolder_id: str, **figures: Any) -> None:
        """Figures can be measured again, so they are stored only by `flush`."""
        if vfolder_id in self._all:
            self._all[vfolder_id] = replace(self._all[vfolder_id], **figures)
            self._unsaved.add(vfolder_id)

    def flush(self) -> None:
        if self._unsaved:
            with self._store.transaction():
                for vfolder_id in self._unsaved & self._all.keys():
                    self._store.save(self._all[vfolder_id])
            self._unsaved.clear()
            self.announce()

    def forget(self, vfolder_id: str) -> None:
        self._store.remove(vfolder_id)
        del self._all[vfolder_id]
        self.announce()

    def announce(self) -> None:
        self.changes += 1
        self._on_change()
