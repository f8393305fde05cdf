"""What the API answers. Clients ignore fields that they do not know."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from aliquot.model.node_views import NodeTelemetry, NodeView
from aliquot.model.states import State
from aliquot.model.validation import View

API_VERSION = 1
API_PATH = f"aliquot/api/v{API_VERSION}/"


class RequestedView(View):
    gpu: float
    gpu_memory: int
    gpu_model: str | None
    cpu: float
    memory: int
    members: int
    """The amounts are for each of them."""
    nodes: int | None
    """The same number, if each must have a node of its own."""
    share_devices: bool
    selector: dict[str, str]
    roles: dict[str, int]
    """How many members each has."""
    hosts: list[str]
    """The members' names."""
    summary: str
    """The same, for people."""


class WaitView(View):
    """What a queued session's `message` says, and more, as data."""

    nearest_node: str | None
    holders: list[str]
    """Who has what is short there, for people."""
    reserved_nodes: list[str]
    """Where room is being kept for it."""
    estimated_start: datetime | None
    """If all run to their time limits, and nobody goes ahead of it."""
    largest_now: RequestedView | None
    """The nearest smaller request that would start now."""


class ArrayView(View):
    id: str
    index: int
    limit: int | None


class IdleView(View):
    since: datetime
    warned_at: datetime
    seen_at: datetime | None
    stops_after: datetime
    """From then on it may be stopped."""


class ShareView(View):
    uuid: str
    index: int
    model: str
    share: float
    memory: int | None
    numa_node: int | None


class LimitView(View):
    enforced: bool
    detail: str
    """What enforces the limit, or why nothing does."""


class MemberView(View):
    host: str
    node: str
    simulated: bool
    cpu: float
    """CPUs reserved; 0 if none."""
    cpus: list[int]
    """The CPUs that it runs on."""
    numa_nodes: list[int]
    memory: int
    gpus: list[ShareView]
    limits: dict[str, LimitView]


class MountView(View):
    vfolder: str
    """Its full name when the session was submitted."""
    path: str
    """The part of it that is mounted."""
    place: str
    """Where that appears, below `ALIQUOT_VFOLDERS`."""
    read_only: bool
    automatic: bool


class MlflowRunView(View):
    experiment: str
    experiment_id: str
    run_id: str | None
    """Null until the server has made it."""
    uri: str | None
    """The server's; or null, if Aliquot hosts it."""
    project: str | None
    """Whose server it is, if Aliquot hosts it."""
    page: str | None
    """The run's in MLflow's web interface, below the server's URI."""
    open: bool
    """The server has yet to be told how the session ended."""
    problem: str | None
    """Why the run is behind its session."""


class SessionView(View):
    id: str
    outline: bool
    """It is someone else's. What it runs, and its message and exit code, are left empty."""
    name: str
    kind: str
    owner: str
    project: str
    pool: str
    state: State
    phase: str | None
    reason: str | None
    """A stable code for why it waits or ended; while it runs, for a warning."""
    message: str | None
    position: int | None
    """Its place in the pool's queue, from 1."""
    wait: WaitView | None
    """Present while it has a place."""
    exit_code: int | None
    attempt: int
    run: int
    """Counts its restarts inside the attempt, from 1."""
    labels: dict[str, str]
    members: list[MemberView]
    command: list[str]
    requested: RequestedView
    image: str | None
    environment: str | None
    workdir: str | None
    has_copy: bool
    """Its members work in copies of `workdir`, and what they write there are its outputs."""
    mounts: list[MountView]
    env: dict[str, str]
    secrets: list[str]
    """Names only."""
    time_limit: int | None
    retries: int
    priority: int
    preemptible: bool
    preemptions: int
    """Attempts that were preempted. They use up no retries."""
    borrowing: bool
    """It runs past its quota, and so gives way to any session that is within one."""
    idle: IdleView | None
    """Present while its owner is warned that it is idle."""
    after: list[str]
    start_at: datetime | None
    array: ArrayView | None
    kernel_id: str | None
    service_id: str | None = None
    """Of the service whose replica it is."""
    mlflow: MlflowRunView | None
    notes: list[str]
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None


class MlflowServerView(View):
    project: str
    uri: str | None
    """Of a server that exists elsewhere."""
    secrets: list[str]
    """Names only."""
    session: SessionView | None
    """The latest in which Aliquot has hosted one."""
    ready: bool
    """That session answers."""


class HistoryEntry(View):
    id: int
    session_id: str
    time: datetime
    event: str
    attempt: int
    state: State
    reason: str | None
    message: str | None


class Preview(View):
    """What would happen to a session of some size if it were submitted now."""

    starts_now: bool
    reason: str | None
    message: str
    position: int | None
    wait: WaitView | None
    pool: str
    image: str | None
    """The one that it would run in, which may be the pool's."""
    node: str | None
    gpus: list[ShareView]
    notes: list[str]


class ImageView(View):
    image: str
    title: str


class Info(View):
    version: str
    installation: str
    user: str
    admin: bool
    projects: dict[str, str]
    """The caller's role in each."""
    project: str | None
    """The one that is used unless another is named."""
    is_shared: bool
    """It has more than one user."""
    host_id: str
    """Equal for callers on its machine, in the account that their processes would run as."""
    mode: Literal["embedded", "foreground", "background"]
    pid: int | None
    """For administrators, as is the state folder."""
    demo: bool
    state_folder: str | None
    start_timeout: int
    workdir_limit: int
    """The most bytes of a working folder that are sent to containers."""
    images: list[ImageView]
    """Those that the sidebar offers."""
    warnings: list[str]


class SnapshotEvent(View):
    """Opens a stream that was not given a position to resume from."""

    type: Literal["snapshot"]
    id: int
    sessions: list[SessionView]
    nodes: list[NodeView]


class SessionEvent(View):
    type: Literal["session"]
    id: int
    change: HistoryEntry | None
    """None when only its place in the queue, or the wording of its reason, has changed."""
    session: SessionView
    """The session as it is now, which may be later than `change`."""


class NodeEvent(View):
    type: Literal["node"]
    id: int
    node: NodeView


class NodeRemovedEvent(View):
    type: Literal["node-removed"]
    id: int
    name: str


class TelemetryEvent(View):
    """Sent only to those who ask, and never replayed."""

    type: Literal["telemetry"]
    id: int
    telemetry: NodeTelemetry


class VfoldersEvent(View):
    """Some vfolder has changed, so ask for the list again. It is never replayed."""

    type: Literal["vfolders"]
    id: int


class ServingEvent(View):
    """Some app or service has changed, so ask for those lists again. It is never replayed."""

    type: Literal["serving"]
    id: int


Event = Annotated[
    SnapshotEvent
    | SessionEvent
    | NodeEvent
    | NodeRemovedEvent
    | TelemetryEvent
    | VfoldersEvent
    | ServingEvent,
    Field(discriminator="type"),
]


class ErrorDetail(View):
    code: str
    message: str


class ErrorReply(View):
    error: ErrorDetail
