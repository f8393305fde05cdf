"""What the API says about users, projects and keys, and about what they have used and done."""

from datetime import datetime
from typing import Any

from aliquot.model.validation import View


class QuotaView(View):
    """Null is no limit."""

    gpu: float | None
    cpu: float | None
    memory: int | None
    running: int | None
    waiting: int | None
    time_limit: int | None
    priority: int | None


class HeldView(View):
    """What counts against a quota now, borrowed capacity included."""

    gpu: float
    cpu: float
    memory: int
    running: int
    waiting: int


class UnixView(View):
    name: str
    uid: int
    gid: int
    groups: list[int]


class UserView(View):
    name: str
    source: str
    """`aliquot` or `hub`."""
    admin: bool
    disabled: bool
    unix: UnixView | None
    projects: dict[str, str]
    """The user's role in each."""
    quota: QuotaView
    """With the team's default filled in."""
    held: HeldView


class ProjectView(View):
    name: str
    members: dict[str, str]
    """Each one's role."""
    pools: list[str] | None
    images: list[str] | None
    quota: QuotaView
    held: HeldView


class KeyView(View):
    id: str
    user: str
    label: str | None
    state: str
    """`valid`, `expired` or `revoked`."""
    created_at: datetime
    expires_at: datetime | None
    used_at: datetime | None
    """To within an hour."""


class NewKey(KeyView):
    key: str
    """It is shown this once, and stored only as a hash."""


class UsageRow(View):
    """Whatever the rows are not grouped by is null."""

    month: str | None
    """In UTC."""
    project: str | None
    user: str | None
    pool: str | None
    sessions: int
    gpu_hours: float
    """Granted."""
    gpu_hours_measured: float
    """The part of those in which real use was being measured."""
    gpu_hours_used: float | None
    """In that part, the time for which a whole GPU would have been busy."""
    cpu_hours: float
    """Reserved."""
    memory_gib_hours: float
    energy_kwh: float | None
    """Of the GPUs, where they report their power."""
    cost: float | None
    """At the pool's prices when each session started."""
    currency: str | None
    simulated: bool
    """Simulated nodes have rows of their own."""


class AuditEntry(View):
    id: int
    time: datetime
    user: str
    credential: str
    """`account`, `hub`, `key:ID` or `member:ID`."""
    action: str
    target: str | None
    allowed: bool
    detail: dict[str, Any]


class Health(View):
    status: str
