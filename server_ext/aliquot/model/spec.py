"""A session as it was admitted: exact, complete and free of secrets."""

from dataclasses import dataclass, field

from aliquot.model.resources import Layout, Resources
from aliquot.model.states import Kind
from aliquot.model.team import UnixAccount
from aliquot.model.vfolders import Mount


@dataclass(frozen=True)
class KernelSpec:
    id: str
    grace: int
    finishes_its_cell: bool = False
    """Whether the grace counts only from the end of a running cell."""


@dataclass(frozen=True)
class ArraySpec:
    id: str
    index: int
    limit: int | None


@dataclass(frozen=True)
class ReplicaSpec:
    """Its service, and what that said of its replicas at the time. See `Serving`."""

    service: str
    revision: int
    port: int | None
    health: str | None
    start_timeout: int
    drain_timeout: int
    resend: bool


@dataclass(frozen=True)
class SessionSpec:
    kind: Kind
    name: str
    project: str
    pool: str
    command: tuple[str, ...]
    resources: Resources
    environment: str | None
    workdir: str | None
    env: dict[str, str]
    secret_names: tuple[str, ...]
    labels: dict[str, str]
    time_limit: int | None
    retries: int
    kernel: KernelSpec | None
    notes: tuple[str, ...]
    """What its owner should know, such as how the request was rounded."""
    layout: Layout = field(default_factory=Layout)
    priority: int = 0
    preemptible: bool = False
    after: tuple[str, ...] = ()
    """Session ids."""
    start_at: float | None = None
    array: ArraySpec | None = None
    image: str | None = None
    bundle: str | None = None
    """The id of its working folder's copy; empty if that had no files."""
    commands: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Of the roles that have their own."""
    account: UnixAccount | None = None
    """What its members run as, if not the controller's own account."""
    mounts: tuple[Mount, ...] = ()
    input: str | None = None
    """The id of the file that each member is given."""
    grace: int | None = None
    """How long an interactive session lasts without a client. With none, it needs no client."""
    replica: ReplicaSpec | None = None
