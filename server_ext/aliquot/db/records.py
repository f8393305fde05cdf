"""What is stored about sessions, keys and what people did."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from aliquot.model.config import Prices
from aliquot.model.mlflow import MlflowRun
from aliquot.model.resources import Grant, Limit
from aliquot.model.spec import SessionSpec
from aliquot.model.states import Phase, Reason, State


@dataclass(frozen=True)
class MemberRecord:
    host: str
    node: str
    engine: str
    simulated: bool
    grant: Grant
    limits: Mapping[str, Limit] = field(default_factory=dict)
    prices: Prices | None = None
    """The pool's when it was placed, so that new prices do not rewrite old bills."""


@dataclass(frozen=True)
class IdleWarning:
    since: float
    """When the session last did anything."""
    warned_at: float
    seen_at: float | None = None


@dataclass(frozen=True)
class SessionRecord:
    id: str
    owner: str
    spec: SessionSpec
    idempotency_key: str | None
    created_at: float
    arrival: int = 0
    """Given by the store."""
    state: State = State.QUEUED
    phase: Phase | None = None
    outcome: State | None = None
    """Where the attempt's end leads, once that is known: a final state, or the queue."""
    reason: Reason | None = None
    message: str | None = None
    exit_code: int | None = None
    attempt: int = 1
    run: int = 1
    preemptions: int = 0
    members: tuple[MemberRecord, ...] = ()
    started_at: float | None = None
    """When the attempt got its grants."""
    ended_at: float | None = None
    idle: IdleWarning | None = None
    mlflow: MlflowRun | None = None
    pruned_at: float | None = None
    """When its logs and its history were removed."""


@dataclass(frozen=True)
class HistoryRecord:
    id: int
    session_id: str
    time: float
    event: str
    attempt: int
    state: State
    reason: str | None
    message: str | None


@dataclass(frozen=True)
class GrantRecord:
    """What somebody held, and when."""

    project: str
    owner: str
    node: str
    grant: Grant
    granted_at: float
    released_at: float | None


@dataclass(frozen=True)
class KeyRecord:
    id: str
    user: str
    digest: str
    label: str | None
    created_at: float
    expires_at: float | None
    revoked_at: float | None = None
    used_at: float | None = None


@dataclass(frozen=True)
class AuditRecord:
    time: float
    user: str
    credential: str
    action: str
    target: str | None
    allowed: bool
    detail: dict[str, Any]
    id: int = 0
    """Given by the store."""
