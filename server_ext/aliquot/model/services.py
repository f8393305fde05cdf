"""Services: replicas of one server behind one address."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Self

from pydantic import Field, model_validator

from aliquot.model.apps import Port
from aliquot.model.fields import Identifier, Integer, Seconds
from aliquot.model.requests import Command, SessionRequest
from aliquot.model.states import Kind
from aliquot.model.validation import Input, View

Replicas = Annotated[Integer, Field(ge=0, le=256)]

_NOT_FOR_A_SERVICE = {
    "retries": "a replica that ends is always replaced",
    "after": "a service starts at once",
    "start_at": "a service starts at once",
    "grace": "a service needs no client",
    "mlflow": "a replica is not a run",
}


class Serving(Input):
    """How a service treats its replicas."""

    port: Port | None = None
    """Where a replica listens, if not on the port that it is given as `ALIQUOT_PORT`."""
    health: Annotated[str, Field(pattern="^/[!-~]{0,1023}$")] | None = None
    """A path that answers 2xx or 3xx when it is well. With none, it need only accept."""
    start_timeout: Seconds = 600
    """How long a running replica may take to become healthy."""
    drain_timeout: Seconds = 300
    """How long one that is being replaced may take to finish its answers."""
    resend: bool = True
    """Give a request to another replica if the first breaks off before it begins to answer."""


class ServiceRequest(SessionRequest, Serving):
    """Amounts are for each replica."""

    kind: Kind = Kind.SERVICE
    name: Identifier
    replicas: Replicas = 1

    @model_validator(mode="after")
    def _is_a_service(self) -> Self:
        if self.kind is not Kind.SERVICE:
            raise ValueError("kind: a replica is of the kind `service`. Leave this out.")
        for key, why in _NOT_FOR_A_SERVICE.items():
            if getattr(self, key):
                raise ValueError(f"{key}: {why}. Leave this out.")
        return self


class ServiceChange(ServiceRequest):
    """What it leaves out stays as it is. `env`, `secrets` and `labels` are added to."""

    name: Identifier | None = None  # type: ignore[assignment]
    """It cannot be changed."""
    command: Command | None = None  # type: ignore[assignment]


class Scaling(Input):
    replicas: Replicas


class ServiceState(StrEnum):
    STOPPED = "stopped"
    """It is scaled to no replica."""
    STARTING = "starting"
    UPDATING = "updating"
    READY = "ready"
    DEGRADED = "degraded"
    """It answers, with fewer replicas than it should have."""
    FAILING = "failing"
    """No replica answers, and the last one failed."""


class ReplicaView(View):
    session_id: str
    revision: int
    state: str
    """`queued`, `starting`, `ready`, `draining` or `stopping`."""
    message: str | None
    requests: int
    """Those that it is answering now."""


class ServiceView(View):
    id: str
    name: str
    full_name: str
    """`OWNER+NAME`."""
    owner: str
    project: str
    path: str
    """Its address, below the controller's URL."""
    state: str
    """`starting`, `ready`, `updating`, `degraded`, `failing` or `stopped`."""
    message: str | None
    replicas: int
    """How many it should have."""
    ready: int
    revision: int
    rolled_back_from: int | None
    """The last update, if that never became healthy."""
    labels: dict[str, str]
    shared_with: list[str]
    sessions: list[ReplicaView]
    """Empty for those with whom it is only shared."""
    created_at: datetime
    updated_at: datetime
