"""Users and projects, and what limits them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from aliquot.model.mlflow import MlflowServer

DEFAULT_PROJECT = "default"


class ProjectRole(StrEnum):
    MEMBER = "member"
    ADMIN = "admin"


class Source(StrEnum):
    """Who keeps a user or a membership up to date."""

    ALIQUOT = "aliquot"
    HUB = "hub"


@dataclass(frozen=True)
class Quota:
    """None is no limit. GPUs and CPUs are in thousandths, and count over all pools."""

    gpu: int | None = None
    cpu: int | None = None
    memory: int | None = None
    running: int | None = None
    waiting: int | None = None
    time_limit: int | None = None
    priority: int | None = None

    def over(self, default: "Quota") -> "Quota":
        own = {name: limit for name, limit in vars(self).items() if limit is not None}
        return Quota(**vars(default) | own)


@dataclass(frozen=True)
class UnixAccount:
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...] = ()
    home: str | None = None
    """On the controller's machine."""

    @property
    def ids(self) -> str:
        return f"{self.uid}:{self.gid}"


@dataclass(frozen=True)
class Membership:
    role: ProjectRole = ProjectRole.MEMBER
    source: Source = Source.ALIQUOT


@dataclass(frozen=True)
class User:
    name: str
    number: int
    """Counts from 1, and is never given again."""
    source: Source = Source.ALIQUOT
    is_admin: bool = False
    is_disabled: bool = False
    unix: UnixAccount | None = None
    quota: Quota = Quota()
    projects: Mapping[str, Membership] = field(default_factory=dict)


@dataclass(frozen=True)
class Project:
    name: str
    quota: Quota = Quota()
    pools: tuple[str, ...] | None = None
    """None allows all."""
    images: tuple[str, ...] | None = None
    """Patterns, in which `*` stands for anything. None allows all."""
    mlflow: MlflowServer | None = None
