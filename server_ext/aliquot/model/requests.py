"""What clients send."""

import re
import signal
from datetime import datetime
from ipaddress import IPv4Address
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from aliquot.model.fields import (
    AbsolutePath,
    DockerAddress,
    Identifier,
    Image,
    Integer,
    Name,
    Seconds,
    Text,
    WrittenAmount,
    WrittenSize,
)
from aliquot.model.mlflow import URI_VARIABLE, parse_uri
from aliquot.model.quantities import MiB, Note, format_size, parse_size, parse_thousandths
from aliquot.model.resources import Layout, Resource, Resources
from aliquot.model.states import Kind
from aliquot.model.validation import Input
from aliquot.model.vfolders import parse_mount

MAX_ARRAY = 1000
ARRAY_INDEX = "{array_index}"
"""Stands, in an array's command, for each session's index."""
MAX_REQUEST_BYTES = 1 * MiB
KERNEL_PORTS = ("shell", "iopub", "stdin", "control", "hb")
CONNECTION_FILE = "{connection_file}"
"""Stands, in a kernel's command, for the file that the controller writes on the node."""
MAIN_PORT = "main"
PORT = "{port}"
"""Stands, in the command of a service's replica, for the port on which it should listen."""
INPUT_FILE = "{input}"
"""As a whole argument, it stands for the session's input on the node. A Python that comes right
before it is replaced by the node's own where it is not to be had."""

_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_LEAST_MEMORY = 4 * MiB
_LONGEST_ARGUMENT = 128 * 1024


def is_reserved_variable(name: str) -> bool:
    return name.startswith(("ALIQUOT_", "NVIDIA_")) or name in _DEVICE_VARIABLES


def _settable(name: str) -> str:
    if not name or "=" in name:
        raise ValueError("a variable's name must not be empty or contain '='.")
    if is_reserved_variable(name):
        raise ValueError("Aliquot sets this variable itself. Leave it out; `gpu` chooses devices.")
    return name


def _names_a_program(command: tuple[str, ...]) -> tuple[str, ...]:
    if not command or not command[0]:
        raise ValueError('must name a program, as in ["python", "train.py"].')
    return command


def _fits_in_a_process(text: str) -> str:
    if len(text.encode()) >= _LONGEST_ARGUMENT:
        raise ValueError("Linux passes a program at most 128 KiB in one piece. Put it in a file.")
    return text


def _names_a_vfolder(text: str) -> str:
    parse_mount(text)
    return text


Mounts = Annotated[
    tuple[Annotated[Text, Field(max_length=1024), AfterValidator(_names_a_vfolder)], ...],
    Field(max_length=64),
]
Argument = Annotated[Text, AfterValidator(_fits_in_a_process)]
Variables = dict[Annotated[Text, AfterValidator(_settable)], Argument]
BundleId = Annotated[str, Field(pattern="^[0-9a-f]{0,32}$")]
Command = Annotated[tuple[Argument, ...], AfterValidator(_names_a_program)]


class Amounts(Input):
    """What one member asks for."""

    # YAML reads `gpu_model: 4090` and `EPOCHS: 10` as numbers.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    gpu: WrittenAmount | None = None
    """A share of one GPU or a number of GPUs: `0.25`, `1/4`, `25%`, `2`."""
    gpu_memory: WrittenSize | None = None
    """Instead of `gpu`: the smallest share of one device that holds this much."""
    gpu_model: Name | None = None
    """Words of the model's name, such as `A100`; alternatives are joined by `|`."""
    cpu: WrittenAmount | None = None
    """CPUs (hardware threads) to reserve."""
    memory: WrittenSize | None = None
    """Memory to reserve, which is also the limit."""

    def resources(self, note: Note = lambda _sentence: None) -> Resources:
        return Resources(
            gpu=parse_thousandths(self.gpu or 0, lambda text: note(f"gpu: {text}")),
            gpu_memory=parse_size(self.gpu_memory or 0, lambda text: note(f"gpu_memory: {text}")),
            gpu_model=self.gpu_model,
            cpu=parse_thousandths(self.cpu or 0, lambda text: note(f"cpu: {text}")),
            memory=parse_size(self.memory or 0, lambda text: note(f"memory: {text}")),
        )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        asked = self.resources()
        if asked.gpu and asked.gpu_memory:
            raise ValueError("Give either gpu or gpu_memory: each of them fixes the share.")
        if asked.gpu_model and not (asked.gpu or asked.gpu_memory):
            raise ValueError("gpu_model says which GPUs, but not how much. Add gpu, such as 1.")
        if 0 < asked.memory < _LEAST_MEMORY:
            least = format_size(_LEAST_MEMORY)
            raise ValueError(f"memory: no program starts in so little. Use at least {least}.")
        return self


class Size(Amounts):
    """What a session asks for, and in which pool."""

    project: Identifier | None = None
    """By default `default`, or for those who are not in that, the first of their projects."""
    pool: Identifier | None = None
    """By default `default`, or if the project may not use that, the first that it may."""
    selector: dict[Identifier, Name] = Field(default={}, max_length=16)
    """Labels that a node must have. Alternatives are joined by `|`."""
    time_limit: Seconds | None = None
    priority: Integer = Field(default=0, ge=-1000, le=1000)
    """Higher goes first."""
    image: Image | None = None
    """Run in a container of this image."""


class RoleRequest(Amounts):
    """What it leaves out is the session's."""

    count: Integer = Field(default=1, ge=1, le=4096)
    command: Command | None = None

    def over(self, session: Amounts) -> Amounts:
        own = {
            key: value for key in Amounts.model_fields if (value := getattr(self, key)) is not None
        }
        if own.keys() & {"gpu", "gpu_memory"}:
            own = {"gpu": None, "gpu_memory": None} | own
            if not self.resources().kinds & {Resource.GPU}:
                own["gpu_model"] = None
        return session.model_copy(update=own)


def _role_name(text: str) -> str:
    if not re.fullmatch(r"[a-z](?:[a-z0-9-]{0,30}[a-z])?", text):
        raise ValueError("a role's name is in small letters, and ends in one, as `worker` does.")
    return text


class Demand(Size):
    """All that the scheduler goes by. Amounts are for each member."""

    members: Integer | None = Field(default=None, ge=1, le=4096)
    """So many members, anywhere. They start together or not at all."""
    nodes: Integer | None = Field(default=None, ge=1, le=4096)
    """Instead of `members`: so many, each on a node of its own."""
    share_devices: bool = False
    """Let its members have shares of the same GPU, which NCCL refuses."""
    preemptible: bool = False
    """It may be stopped, and queued again, to make room for others."""
    roles: dict[Annotated[str, AfterValidator(_role_name)], RoleRequest] = Field({}, max_length=8)
    """Kinds of member, each with its count, amounts and command. The first leads."""

    def layout(self) -> Layout:
        count = sum(role.count for role in self.roles.values()) or self.members or self.nodes or 1
        selector = tuple(sorted(self.selector.items()))
        return Layout(count, count > 1 and bool(self.nodes), self.share_devices, selector)

    @model_validator(mode="after")
    def _counts_members_once(self) -> Self:
        if self.members and self.nodes:
            raise ValueError("Give either members or nodes: each of them says how many members.")
        if (self.members or self.nodes) not in (None, count := self.layout().members):
            raise ValueError(f"The roles have {count} members. Give that number, or leave it out.")
        return self


class PreviewRequest(Demand):
    replaces: Name | None = None
    """A session that would be stopped first, as when a kernel changes its size."""


class Caller(Input):
    """The submitter's folder; and its variables, for members of its own account and machine."""

    host_id: Name
    workdir: Text | None = None
    variables: Variables = Field(default={}, repr=False)


class KernelRequest(Input):
    id: Name
    """Jupyter's id for the kernel."""
    connection: dict[Text, Text] = Field(repr=False)
    """Write-only: the connection file's keys. The controller adds the address and ports."""
    grace: Seconds | None = None
    """How long to keep the kernel without its client, if less than the controller's setting. With
    none, a running cell finishes first."""


class MlflowRequest(Input):
    """A plain name stands for `experiment`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    experiment: Name | None = None
    """The session gets a new run in it. It is made if need be."""
    run_id: Annotated[str, Field(pattern="^[A-Za-z0-9_-]{1,256}$")] | None = None
    """Instead: a run that exists."""

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_name(cls, data: Any) -> Any:
        return data if isinstance(data, dict | cls) else {"experiment": data}

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if (self.experiment is None) == (self.run_id is None):
            raise ValueError("give either an experiment's name or a run_id.")
        return self


class SessionRequest(Demand):
    kind: Kind = Kind.BATCH
    command: Command
    """An argument vector. No shell reads it."""
    name: Name | None = None
    environment: Text | None = None
    """A conda environment's name, or the folder of a virtual or conda environment."""
    workdir: Text | None = None
    mounts: Mounts = ()
    """Vfolders, each like `NAME[/sub][:ro]`. They appear under `ALIQUOT_VFOLDERS`."""
    env: Variables = {}
    """Variables that anyone who sees the session can read."""
    secrets: Variables = Field(default={}, repr=False)
    """Write-only variables, erased when the session ends."""
    labels: dict[Name, Name] = Field(default={}, max_length=64)
    retries: Integer = Field(default=0, ge=0, le=100)
    """How many more attempts a failed session gets."""
    after: tuple[Name, ...] = Field(default=(), max_length=MAX_ARRAY)
    """Sessions or arrays that must succeed first. If one does not, this is cancelled."""
    start_at: AwareDatetime | None = None
    """It joins the queue at this time."""
    idempotency_key: Name | None = None
    """Submitting again with the same key returns the first session."""
    caller: Caller | None = None
    kernel: KernelRequest | None = None
    bundle: BundleId | None = None
    """The copy of the caller's working folder, from the route `bundles`; empty for none."""
    input: BundleId | None = None
    """A file from the same route. Each member has it at `ALIQUOT_INPUT`, and for `{input}`."""
    grace: Seconds | None = None
    """Stop the session this long after the last client has ceased to hold it."""
    mlflow: MlflowRequest | None = None
    """Track it as one run, on the server in its `MLFLOW_TRACKING_URI` or else on its project's."""

    @model_validator(mode="before")
    @classmethod
    def _needs_no_command_beside_its_roles(cls, data: Any) -> Any:
        if (
            isinstance(data, dict)
            and not data.get("command")
            and isinstance(data.get("roles"), dict)
        ):
            own = [
                isinstance(role, dict) and role.get("command") for role in data["roles"].values()
            ]
            if own and all(own):
                return data | {"command": own[0]}
        return data

    @field_validator("command", mode="before")
    @classmethod
    def _is_not_a_shell_string(cls, command: Any) -> Any:
        if isinstance(command, str):
            raise ValueError('must be a list, as in ["python", "train.py"] or ["sh", "-c", "..."].')
        return command

    @field_validator("start_at")
    @classmethod
    def _is_a_date_in_every_time_zone(cls, time: datetime | None) -> datetime | None:
        if time and not 1970 < time.year < 9000:
            raise ValueError("its year must be from 1971 to 8999.")
        return time

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if (self.kind is Kind.KERNEL) != (self.kernel is not None):
            raise ValueError("`kernel` is required for the kind `kernel`, and for no other.")
        if self.grace and self.kernel:
            raise ValueError("grace: a kernel's goes into `kernel`.")
        if self.kind.is_attended and self.retries:
            raise ValueError("retries: its client restarts such a session itself. Leave this out.")
        if self.kind is Kind.INTERACTIVE and self.preemptible:
            raise ValueError("An interactive session cannot be preemptible.")
        if self.kernel and (self.preemptible or self.layout().members > 1):
            raise ValueError("A kernel has one member, and cannot be preemptible.")
        if self.image and self.environment:
            raise ValueError(
                "Give either image or environment: each says where programs come from."
            )
        if self.mlflow and (uri := (self.env | self.secrets).get(URI_VARIABLE)):
            parse_uri(uri)
        if twice := self.env.keys() & self.secrets.keys():
            raise ValueError(f"{min(twice)!r} is in both env and secrets. Keep one.")
        return self


class ArrayRequest(SessionRequest):
    array: tuple[Annotated[Integer, Field(ge=0, lt=2**31)], ...]
    """One session is made for each of these indexes."""
    array_limit: Integer | None = Field(default=None, ge=1, le=MAX_ARRAY)
    """How many of them may run at once."""

    @model_validator(mode="after")
    def _has_distinct_indexes(self) -> Self:
        if not 0 < len(self.array) <= MAX_ARRAY:
            raise ValueError(f"array: must have 1 to {MAX_ARRAY} indexes. Split a larger sweep.")
        if len(set(self.array)) < len(self.array):
            raise ValueError("array: an index is given twice.")
        if self.kind is not Kind.BATCH:
            raise ValueError("An array is of batch sessions.")
        if self.mlflow and self.mlflow.run_id:
            raise ValueError(
                "mlflow: each session of an array has its own run. Name an experiment."
            )
        return self


class EditRequest(Input):
    bundle: BundleId


class NodeRequest(Input):
    address: DockerAddress
    name: Identifier | None = None
    """By default the host's."""
    pool: Identifier = "default"
    labels: dict[Identifier, Name] = {}
    advertise: IPv4Address | None = None
    """At which other nodes reach it, where that cannot be found out."""
    shared: tuple[AbsolutePath, ...] = ()
    """Folders that are the same there as where sessions are submitted."""


class DrainRequest(Input):
    reason: Name | None = None


class SignalRequest(Input):
    signal: str
    """A name such as `SIGINT`; numbers differ between systems."""

    @field_validator("signal")
    @classmethod
    def _exists(cls, name: str) -> str:
        if name not in signal.Signals.__members__:
            raise ValueError("must be a signal's name, such as SIGINT or SIGTERM.")
        return name


class RenameRequest(Input):
    name: Name


class RestartRequest(Input):
    run: int = Field(ge=1)
    """The run to replace, so that a repeated request restarts it only once."""


class TerminalSize(Input):
    rows: int = Field(ge=1, le=10_000)
    columns: int = Field(ge=1, le=10_000)


class ExecRequest(Input):
    command: Command
    terminal: TerminalSize | None = None
    member: Name | None = None
    """By default the first."""
