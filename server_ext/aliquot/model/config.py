"""`aliquot.toml`."""

import re
import socket
import tomllib
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, ConfigDict, Field, JsonValue, field_validator, model_validator

from aliquot.model import periods
from aliquot.model.apps import AppsConfig
from aliquot.model.errors import InvalidInput, suggestion
from aliquot.model.fields import (
    AbsolutePath,
    Bytes,
    DockerAddress,
    Identifier,
    Image,
    Integer,
    Name,
    Room,
    Seconds,
    Text,
    Thousandths,
)
from aliquot.model.quantities import GiB, MiB
from aliquot.model.requests import Variables
from aliquot.model.resources import NumaPolicy
from aliquot.model.team_requests import QuotaChange
from aliquot.model.text import hidden_character_hint, read_text
from aliquot.model.validation import Input, too_deep, validated
from aliquot.model.vfolders import LOCAL_VOLUME


class ControllerConfig(Input):
    kernel_grace: Seconds = 30 * 60
    start_timeout: Seconds = 5 * 60
    stop_grace: Seconds = 10
    idle_exit: Seconds = 30 * 60
    log_limit: Bytes = Field(default=64 * MiB, ge=MiB)
    log_period: Seconds = 90 * 86400
    audit_period: Seconds = 730 * 86400
    cgroups: bool = True
    overuse_grace: Seconds = 60
    foreign_allowance: Bytes = 1 * GiB
    claims_folder: AbsolutePath = "/var/tmp/aliquot-claims"
    node_grace: Seconds = 5 * 60
    workdir_limit: Bytes = 256 * MiB


_Price = Annotated[Decimal, Field(ge=0, lt=10**9)]


class Prices(Input):
    """For an hour of what is granted."""

    gpu: _Price = Decimal(0)
    cpu: _Price = Decimal(0)
    memory_gib: _Price = Decimal(0)
    currency: Name | None = None


class PoolConfig(Input):
    order: str = "fifo"
    placement: str = "pack"
    numa: NumaPolicy = NumaPolicy.PREFER_SINGLE_NODE
    cpu_per_gpu: Thousandths = 0
    memory_per_gpu: Bytes = 0
    cpu_kept_per_gpu: Thousandths = 0
    mps: bool = False
    patience: Seconds = periods.PATIENCE
    reserve_ahead: Seconds = periods.RESERVE_AHEAD
    preempt_grace: Seconds = periods.PREEMPT_GRACE
    usage_half_life: Seconds = 7 * 86400
    image: Image | None = None
    runtime: Identifier | None = None
    network: Literal["private", "host"] = "private"
    idle_timeout: Seconds = 2 * 3600
    idle_reclaim: Literal["when-needed", "always", "never"] = "when-needed"
    idle_grace: Seconds = 10 * 60
    idle_unseen_grace: Seconds = 12 * 3600
    prices: Prices | None = None


class TeamConfig(Input):
    trust_everyone: bool = False
    map_unix_by_name: bool = False
    user_quota: QuotaChange = QuotaChange()


class ApiConfig(Input):
    """The first two are for each user, and for each session that calls with its members' tokens."""

    requests_per_second: Integer = Field(default=1000, ge=1, le=10**9)
    open_sockets: Integer = Field(default=2000, ge=1)
    failed_logins_per_second: Integer = Field(default=50, ge=1, le=10**9)


class HubConfig(Input):
    api_url: Annotated[str, Field(pattern="^https?://")]
    service: Identifier = "aliquot"
    token_file: AbsolutePath | None = None
    ca_file: AbsolutePath | None = None


class DatabaseConfig(Input):
    url: Text = Field(repr=False)

    @field_validator("url")
    @classmethod
    def _is_postgresql(cls, url: str) -> str:
        if not url.startswith(("postgresql://", "postgres://", "postgresql+psycopg://")):
            raise ValueError("must begin with postgresql://. For SQLite, leave `[database]` out.")
        return url


class DeviceConfig(Input):
    """A device that no plugin finds by itself."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: Name
    files: tuple[AbsolutePath, ...] = ()
    variables: Variables = {}
    numa_node: int | None = Field(default=None, ge=0, strict=True)
    memory: Bytes | None = None
    divisible: bool = False

    @model_validator(mode="after")
    def _can_be_told_to_a_member(self) -> Self:
        if not (self.files or self.variables):
            raise ValueError("give `files` or `variables`, by which a member finds the device.")
        for name in self.variables:
            if name in ("PATH", "PYTHONPATH", "HOME") or name.startswith("LD_"):
                raise ValueError(
                    f"{name} would be empty for every member without this device. Give only "
                    "variables that choose a device, and set this one with `env`."
                )
        return self


TierName = Literal["memory", "ssd", "disk"]
TIERS = get_args(TierName)
"""The fastest comes first."""


class TierConfig(Input):
    tier: TierName
    path: AbsolutePath | None = None
    """A folder of the node, in which the cache makes one of its own."""
    capacity: Room | None = None

    @property
    def folder(self) -> str | None:
        """None is the state folder, or on a Docker node its volume."""
        return self.path or ("/dev/shm" if self.tier == "memory" else None)

    @model_validator(mode="after")
    def _bounds_memory(self) -> Self:
        if self.tier == "memory" and self.capacity is None:
            raise ValueError("give memory a capacity, which sessions can then not reserve.")
        return self


def _each_once(tiers: tuple[TierConfig, ...]) -> tuple[TierConfig, ...]:
    if len({each.tier for each in tiers}) < len(tiers):
        raise ValueError(f"each of {', '.join(TIERS)} can be given only once.")
    return tiers


Tiers = Annotated[tuple[TierConfig, ...], AfterValidator(_each_once)]


class NodeConfig(Input):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    engine: str = "process"
    pool: Identifier = "default"
    simulate: Text | None = None
    devices: tuple[DeviceConfig, ...] = ()
    labels: dict[Identifier, Name] = {}
    address: DockerAddress | None = None
    """Of its Docker. On this machine's own node it adds containers to the processes."""
    advertise: IPv4Address | None = None
    """At which other nodes reach it, where that cannot be found out."""
    shared: tuple[AbsolutePath, ...] = ()
    """Folders that are the same there as where sessions are submitted."""
    cache: Tiers | None = None
    """In place of `storage.cache`."""

    def tiers(self, default: Tiers) -> Tiers:
        return default if self.cache is None else self.cache

    @property
    def is_this_machine(self) -> bool:
        return self.engine == "process" and self.simulate is None

    @property
    def engines(self) -> tuple[str, ...]:
        also = ("docker",) if self.address and self.engine == "process" else ()
        return self.engine, *also

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if self.engine == "docker" and not self.address:
            raise ValueError('a Docker node needs an address, such as "ssh://alice@gpu2".')
        if self.engine == "process" and self.address and self.address.startswith("ssh://"):
            raise ValueError('another machine runs only containers. Add engine = "docker".')
        return self

    @model_validator(mode="after")
    def _has_selectable_labels(self) -> Self:
        if "node" in self.labels:
            raise ValueError("labels: every node has its name as the label `node`. Use another.")
        if any("|" in value for value in self.labels.values()):
            raise ValueError("labels: a value cannot have `|`, which joins a selector's choices.")
        return self

    @model_validator(mode="after")
    def _declares_real_devices_once(self) -> Self:
        if self.devices and self.simulate is not None:
            raise ValueError(
                "a simulated node has only its shape's devices. Remove one of the keys."
            )
        ways = [(set(device.files), device.variables) for device in self.devices]
        for device, way in zip(self.devices, ways, strict=True):
            if ways.count(way) > 1:
                raise ValueError(
                    f"{device.name!r} has the same files and variables as another device, so one "
                    "would be granted twice. Give each its own."
                )
        return self


class ClusterConfig(Input):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    engine: Literal["kubernetes"] = "kubernetes"
    namespace: Identifier | None = None
    """By default the context's, or inside the cluster the controller's own."""
    kubeconfig: Text | None = None
    context: Text | None = None
    selector: dict[Text, Text] = {}
    """Kubernetes labels that a node must have."""
    pool: Identifier = "default"
    labels: dict[Identifier, Name] = {}
    prefix: Identifier | None = None
    """Goes before its nodes' names."""
    shares: bool = False
    pod_template: Text | None = None
    helper_image: Image = "busybox:1.37"
    folder: AbsolutePath = "/var/lib/aliquot"
    """Of each node, for members' folders and the cache."""
    storage_class: Identifier | None = None
    """Instead of `folder`, a claim of this class for each node."""
    storage: Room = 100 * GiB
    claims: dict[AbsolutePath, Identifier] = {}
    """Folders of the controller's machine that these claims have too."""
    shared: tuple[AbsolutePath, ...] = ()
    cache: Tiers | None = None


class ClusterNode(NodeConfig):
    """One that an engine has found, and no file names."""

    cluster: str
    claimed: tuple[str, ...] = ()
    """The keys of its cluster's `claims`."""


class VolumeConfig(Input):
    url: Text = Field(min_length=1)
    """An absolute path, or an fsspec URL."""
    options: dict[Name, JsonValue] = Field(default={}, repr=False)
    seen_by: tuple[Identifier, ...] = ()
    """Other machines' nodes that have its folder, at the same path."""
    owner_quota: Bytes | None = Field(default=None, gt=0)
    """For all the vfolders that one user or project has on it."""
    cache: bool = False
    """Read-only mounts come from the cache, even on nodes that have its folder."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        is_folder = self.url.startswith(("/", "~", "file:///"))
        if not (is_folder or re.match(r"(?!file:|local:)\w[\w+-]*://.", self.url)):
            raise ValueError("url must be an absolute path, or like s3://bucket/prefix.")
        if is_folder and self.options:
            raise ValueError("a folder takes no options.")
        if self.seen_by and not is_folder:
            raise ValueError("seen_by is for a folder, such as a NAS's. Leave it out.")
        if "cache" in self.model_fields_set and not (is_folder or self.cache):
            raise ValueError("only a folder can be read without the cache. Leave `cache` out.")
        return self


class StorageConfig(Input):
    default_volume: Identifier = LOCAL_VOLUME
    write_back_interval: Seconds = 60
    write_back_timeout: Seconds = 5 * 60
    trash_period: Seconds = 30 * 86400
    cache: Tiers = (TierConfig(tier="disk"),)
    cached_folders: tuple[AbsolutePath, ...] = ()
    """What a volume's `cache` is, for existing data below these."""
    near_data: Bytes = 256 * MiB
    """A node that has less of a session's data is not preferred for it."""


class ImageConfig(Input):
    """An entry of the sidebar's catalogue."""

    image: Image
    title: Name


_WELL_KNOWN_IMAGES = (
    ImageConfig(title="PyTorch", image="quay.io/jupyter/pytorch-notebook:cuda12-latest"),
    ImageConfig(title="TensorFlow", image="quay.io/jupyter/tensorflow-notebook:cuda-latest"),
    ImageConfig(title="PyTorch, from NVIDIA", image="nvcr.io/nvidia/pytorch:25.01-py3"),
    ImageConfig(title="JAX, from NVIDIA", image="nvcr.io/nvidia/jax:25.01-py3"),
)


class Config(Input):
    images: tuple[ImageConfig, ...] = _WELL_KNOWN_IMAGES
    controller: ControllerConfig = ControllerConfig()
    database: DatabaseConfig | None = None
    team: TeamConfig = TeamConfig()
    api: ApiConfig = ApiConfig()
    hub: HubConfig | None = None
    apps: AppsConfig = AppsConfig()
    pools: dict[Identifier, PoolConfig] = {}
    nodes: dict[Identifier, NodeConfig] = {}
    clusters: dict[Identifier, ClusterConfig] = {}
    storage: StorageConfig = StorageConfig()
    volumes: dict[Identifier, VolumeConfig] = {}

    @model_validator(mode="after")
    def _has_its_default_volume(self) -> Self:
        if (name := self.storage.default_volume) not in (known := {LOCAL_VOLUME, *self.volumes}):
            hint = suggestion(name, known)
            raise ValueError(f"storage.default_volume: there is no volume {name!r}. {hint}")
        return self

    @model_validator(mode="after")
    def _nodes_name_known_pools(self) -> Self:
        pools = {"default", *self.pools}
        named = {f"nodes.{name}": each.pool for name, each in self.nodes.items()}
        named |= {f"clusters.{name}": each.pool for name, each in self.clusters.items()}
        for key, pool in named.items():
            if pool not in pools:
                hint = suggestion(pool, pools)
                raise ValueError(f"there is no pool {pool!r}, which {key} names. {hint}")
        return self

    @model_validator(mode="after")
    def _attaches_clusters_whole(self) -> Self:
        for name, node in self.nodes.items():
            if node.engine == "kubernetes":
                raise ValueError(
                    f"nodes.{name}: a cluster's nodes find themselves. Write [clusters.{name}]."
                )
        for name, cluster in self.clusters.items():
            if self.pools.get(cluster.pool, PoolConfig()).runtime:
                raise ValueError(
                    f"clusters.{name}: its pool has a `runtime`, which only Docker can use. Give "
                    "the cluster another pool."
                )
        return self


_DEMO_NODES = {name: NodeConfig(simulate="demo") for name in ("demo-1", "demo-2")}


def load_config(path: Path, *, demo: bool = False) -> Config:
    """Read the file, if there is one, and fill in the default pool and node."""
    text = read_text(path) if path.exists() else ""
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = hidden_character_hint(text)
        raise InvalidInput(f"{path} is not valid TOML: {error}.{hint}") from None
    except ValueError:
        raise InvalidInput(f"{path} has a number with thousands of digits.") from None
    except RecursionError:
        raise too_deep(path) from None
    config = validated(Config, data, source=str(path))
    this_machine = {socket.gethostname().split(".")[0] or "local": NodeConfig()}
    pools = {"default": PoolConfig()} | config.pools
    nodes = config.nodes if config.nodes or config.clusters else this_machine
    filled: dict[str, object] = {"nodes": nodes, "pools": pools}
    if demo:  # It must touch nothing that is real.
        own = {"default_volume": LOCAL_VOLUME, "cache": StorageConfig().cache}
        storage = config.storage.model_copy(update=own)
        filled |= {"nodes": _DEMO_NODES, "database": None, "volumes": {}, "storage": storage}
        filled["clusters"] = {}
    return config.model_copy(update=filled)
