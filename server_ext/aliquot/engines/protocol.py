"""What the controller may assume of anything that runs members.

An engine may be on the far side of a network. So any call may be slow, may fail with
`EngineError`, may be cancelled half-way, and may be repeated by a later controller; nothing in
the controller's memory or on its disk is assumed to be visible to a member.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Protocol

from aliquot.engines.cache.protocol import Cache
from aliquot.hardware.accelerators import Reading
from aliquot.model.conditions import UNDISTURBED, Conditions
from aliquot.model.config import ClusterConfig, ControllerConfig, NodeConfig, PoolConfig, Tiers
from aliquot.model.errors import Conflict
from aliquot.model.frames import Output
from aliquot.model.requests import TerminalSize
from aliquot.model.resources import Grant, Limit
from aliquot.model.team import UnixAccount
from aliquot.model.topology import Topology
from aliquot.storage.tree import Entry


class EngineError(Conflict):
    """The engine could not do that. The message says why, in words for the session's owner."""


class Taken(EngineError):
    """Someone else got to a granted device first. Nothing was started, and `stats` shows who."""


class Disconnected(EngineError):
    """The line to the node broke. Whatever was asked may or may not have been done."""


class NodeLost(EngineError):
    """The node has not answered for the whole grace period."""

    code = "node-lost"


@dataclass(frozen=True)
class EngineContext:
    """What an engine is made from: `Engine = plugin(context)`."""

    installation: str
    """Labels everything that the engine starts. It must touch nothing with another label."""
    nodes: Mapping[str, NodeConfig]
    settings: ControllerConfig
    config_folder: Path
    state_folder: Path
    """The engine's own, on the controller's machine."""
    controller_url: str
    """Reaches the controller from its own machine, and admits only those who have a token."""
    notify: Callable[[str, Topology | None], None] = lambda _node, _topology: None
    """Call it when a node is lost or found, in the latter case with what it has now."""
    has_this_machine: bool = False
    """It is a node of the process engine, and so must not be another node too."""
    default_tiers: Tiers = ()
    """Of a node's cache."""
    clusters: Mapping[str, ClusterConfig] = field(default_factory=dict)
    announce: Callable[[str, tuple[NodeConfig, Topology] | None], None] = lambda _node, _has: None
    """Call it when a cluster's node comes or changes, and with None when it goes."""


@dataclass(frozen=True)
class Capabilities:
    shares_controller_machine: bool
    """Members are processes of the controller's machine, and may inherit from a caller."""


@dataclass(frozen=True)
class MemberRef:
    session: str
    attempt: int
    host: str
    node: str
    account: str | None = field(default=None, compare=False)
    """The `ids` of `Program.account`."""

    @property
    def id(self) -> str:
        return f"{self.session}-{self.attempt}-{self.host}"


@dataclass(frozen=True)
class Prepared:
    """A member's surroundings, as the member will see them."""

    address: str
    """Where it should listen."""
    ports: Mapping[str, int]
    files_folder: str
    """Where `MemberSpec.files` appear."""
    controller_url: str
    """The route back to the controller."""
    hostname: str
    """By which the session's other members reach it."""
    vfolders_folder: str
    """Where `MemberSpec.mounts` appear."""
    input_file: str
    """Where `MemberSpec.input` appears."""
    result_file: str
    """What `get_result` reads. The member may also write beside it."""


@dataclass(frozen=True)
class MountSpec:
    place: str
    """Below `Prepared.vfolders_folder`."""
    read_only: bool
    root: str | None
    """A folder that the node has. None is the member's copy with this mount's number."""
    path: str = ""
    """The part of `root` to mount. Others may write there, so it must be reached by no link."""
    at_home: bool = False
    """It also appears in the member's home, if that is the member's own."""
    is_lazy: bool = False
    """`root` is the door of a lazy version in the node's cache."""


@dataclass(frozen=True)
class Program:
    """What to run and in which surroundings."""

    command: tuple[str, ...]
    workdir: str | None = None
    environment: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """May hold secrets: keep them off disks and out of process lists."""
    inherited: Mapping[str, str] | None = field(default=None, repr=False)
    """The caller's variables, to use instead of the engine's own basic ones."""
    image: str | None = None
    account: UnixAccount | None = None
    """What to run it as, if not the controller's own account."""
    secret_names: tuple[str, ...] = ()
    """Those of `variables` that its owner gave as secrets."""


@dataclass(frozen=True)
class MemberSpec:
    ref: MemberRef
    program: Program
    grant: Grant
    run: int = 1
    """A higher number replaces the member's processes, and keeps its ports and its log."""
    time_limit: float | None = None
    """Seconds from now. The engine enforces it."""
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """Readable only by the member, and removed by `teardown`."""
    name: str = ""
    """What others who use the node may know it by."""
    mps: bool = False
    """Limit its compute to its shares, where the node can."""
    peers: tuple[MemberRef, ...] = ()
    """The attempt's other members."""
    host_network: bool = False
    runtime: str | None = None
    """The OCI runtime, if not the node's default."""
    bundle: Path | None = None
    """A tar file of the working folder, for a node that does not share that."""
    earlier_outputs: Path | None = None
    """A folder whose files go on top of those, and are its outputs again."""
    leaders_outputs: Path | None = None
    """A folder whose files go in between, and are not."""
    mounts: tuple[MountSpec, ...] = ()
    input: Path | None = None
    """A file of any size, of which only the member can read its copy."""
    outward_ports: tuple[str, ...] = ()
    """Prepared ports of its loopback to which it can connect from the start. See `accept`."""
    ssh_port: int | None = None
    """Where its peers reach Aliquot's SSH server. Its `files` then have the key."""


class Cause(StrEnum):
    EXITED = "exited"
    START_FAILED = "start-failed"
    STOPPED = "stopped"
    OOM = "oom"
    TIME_LIMIT = "time-limit"
    DISK_FULL = "disk-full"
    REBOOTED = "rebooted"
    EVICTED = "evicted"
    NODE_LOST = "node-lost"
    """Its processes may live on. The node takes nobody new until they are known not to."""
    LOST = "lost"
    """Something other than Aliquot or the command ended it."""


@dataclass(frozen=True)
class Ending:
    """Reported only once every process of the member is known to be gone, or its node is lost."""

    cause: Cause
    exit_code: int | None = None
    """As a shell gives it: 128 plus the number, for a signal."""
    detail: str | None = None
    time: float | None = None


@dataclass(frozen=True)
class MemberStatus:
    ref: MemberRef
    run: int
    limits: Mapping[str, Limit]
    ending: Ending | None = None
    grant: Grant | None = None
    """What the member really holds, from an engine that settles devices only at start."""


@dataclass(frozen=True)
class GpuUsage:
    memory: int | None = None
    utilisation: float | None = None
    is_capped: bool = False
    """All its processes there are under gpucap."""
    bypasses_mps: bool = False
    """It was started under MPS, and one of its processes computes without."""


@dataclass(frozen=True)
class Usage:
    """One member's. Whatever cannot be measured is None."""

    cpu_seconds: float | None = None
    memory: int | None = None
    processes: int | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    gpus: Mapping[str, GpuUsage] = field(default_factory=dict)
    """By UUID, for each device that it is seen on, granted or not."""


@dataclass(frozen=True)
class NodeStats:
    conditions: Conditions = UNDISTURBED
    gpus: Mapping[str, Reading] = field(default_factory=dict)
    members: Mapping[MemberRef, Usage] = field(default_factory=dict)
    """Those that are running."""


class Stamp(NamedTuple):
    """Tells one version of a file from another."""

    size: int
    modified: int
    """Nanoseconds."""
    mode: int
    link: str | None = None
    """Where it points, if it is a symbolic link. It then has no content."""


class Exec(Protocol):
    """A further command inside a member, under the member's limits."""

    async def write(self, data: bytes) -> None:
        """Send input. Empty data ends it."""

    async def resize(self, size: TerminalSize) -> None: ...

    def output(self) -> AsyncGenerator[Output, None]:
        """Ends when the command has exited."""

    async def wait(self) -> int: ...

    async def close(self) -> None:
        """Hang up on the command, if it still runs."""


@dataclass(frozen=True)
class CopyRef:
    member: MemberRef
    number: int
    """Of its mount."""
    is_durable: bool
    """It must survive a power cut, or the damage would pass for the member's work."""


class Opened(NamedTuple):
    entry: Entry
    is_being_written: bool
    """Some process has it open for writing."""
    content: AsyncIterable[bytes]
    """It fails with `CHANGED` at its end, unless it was all of one version."""


@dataclass(frozen=True, slots=True)
class Seeded:
    entry: Entry
    """As the copy has it."""
    original: str
    """Its version in the store."""
    digest: str


CHANGED = "changed"
"""The code of an `EngineError`: the member has changed that path meanwhile."""
COPY_MISSING = "copy-missing"


class Copies(Protocol):
    """Members' copies of vfolders, on their nodes. They outlast `teardown`. No link is followed."""

    async def make(self, copy: CopyRef) -> None:
        """Or empty it. Its member has not started."""

    async def seed(self, copy: CopyRef, folder: str) -> Sequence[Seeded]:
        """Fill an empty one from the version that the node's cache has in that folder."""

    async def scan(self, copy: CopyRef, is_last: bool) -> Sequence[Entry]:
        """A folder comes before what it has. The last one fails until the member is torn down."""

    def open(self, copy: CopyRef, path: str) -> AbstractAsyncContextManager[Opened]: ...

    async def write(
        self, copy: CopyRef, like: Entry, replaced: str | None, content: AsyncIterable[bytes]
    ) -> Entry:
        """A file, a link or a folder, in place of that version or of nothing."""

    async def remove(self, copy: CopyRef, path: str, version: str) -> None:
        """That version, or an empty folder."""

    async def discard(self, member: MemberRef) -> None:
        """All that it has."""


class Engine(Protocol):
    capabilities: Capabilities

    @property
    def copies(self) -> Copies: ...

    def cache_of(self, node: str) -> Cache: ...

    async def probe(self) -> Mapping[str, Topology]:
        """The engine's nodes, by name."""

    async def add_node(self, name: str, config: NodeConfig, pool: PoolConfig) -> Topology:
        """Take on a further node, or raise `InvalidInput` with what it lacks."""

    def remove_node(self, name: str) -> None:
        """It has no members."""

    async def close(self) -> None:
        """The controller is ending. Members are left as they are."""

    def refusal_of(self, account: UnixAccount) -> str | None:
        """Why members must not run as that: it would give them power over a node."""

    async def check(self, program: Program) -> None:
        """Raise `InvalidInput` for what is known, before queueing, never to start."""

    async def prepare(
        self, members: Sequence[MemberRef], ports: Sequence[str]
    ) -> Mapping[MemberRef, Prepared]:
        """Set up what one attempt's members share. Repeating it gives the same answer."""

    async def teardown(self, members: Sequence[MemberRef]) -> None:
        """Remove all that is left of an attempt's stopped members, except their logs."""

    async def ready(self, spec: MemberSpec, progress: Callable[[str], None]) -> None:
        """Do all that is slow or likely to fail, so that a gang's commands can begin together."""

    async def start(self, spec: MemberSpec) -> MemberStatus:
        """Return once the command runs or has ended. Each (member, run) starts at most once."""

    async def signal(self, ref: MemberRef, name: str) -> None:
        """Send a signal, such as `SIGINT`, to the command."""

    async def stop(self, ref: MemberRef, grace: float) -> MemberStatus | None:
        """Ask all its processes to end, force them after `grace`, and return when they are gone.

        Works at any time, also after a cancelled `start`. Returns None if nothing was started.
        """

    async def members(self) -> Sequence[MemberStatus]:
        """This installation's members that were started and are not torn down."""

    async def watch(self, ref: MemberRef) -> MemberStatus:
        """Return when the member has ended. While its node cannot be reached, keep waiting."""

    def logs(
        self, ref: MemberRef, *, after: int = 0, tail: int | None = None, follow: bool = False
    ) -> AsyncGenerator[Output, None]:
        """Output past a cursor, or about the last `tail` bytes; with `follow`, until it ends."""

    async def remove_logs(self, members: Sequence[MemberRef]) -> None:
        """They have been torn down."""

    async def stats(self, node: str, members: Sequence[MemberRef]) -> NodeStats:
        """Measure a node and these members of it. A driver that hangs is a fault of its devices."""

    async def exec(
        self, ref: MemberRef, command: Sequence[str], terminal: TerminalSize | None = None
    ) -> Exec:
        """The command `SSH_SERVER` is `aliquot.node.ssh`, on a Python that the engine provides."""

    async def put_file(self, ref: MemberRef, path: str, data: AsyncIterable[bytes]) -> None:
        """Write a file, whole or not at all. `path` is relative to the working folder."""

    def get_file(self, ref: MemberRef, path: str) -> AsyncGenerator[bytes, None]: ...

    def get_result(self, ref: MemberRef) -> AsyncGenerator[bytes, None]:
        """Until its teardown. It yields nothing if the member has left no plain file there."""

    async def changed_files(self, ref: MemberRef) -> Mapping[str, Stamp]:
        """What the member has made or changed in a working folder that `teardown` would remove."""

    async def edit_files(self, ref: MemberRef, bundle: Path) -> None:
        """Bring such a folder up to date. These are not the member's changes, and undo none."""

    async def connect(
        self, ref: MemberRef, port: str | int
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Open a TCP stream to a prepared port by name, or to any on which the member listens."""

    async def accept(
        self, ref: MemberRef, port: str
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """The next connection to one of its `outward_ports`. Other accounts' are turned away."""
