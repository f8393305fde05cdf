"""What the API says about the past: use over time, and who held what when."""

from datetime import datetime

from aliquot.model.states import State
from aliquot.model.validation import View


class AmountsView(View):
    """Held or used. Null is not measured, or not reserved. Simulated GPUs are never measured."""

    cpu: float | None
    """CPUs. In use: how many were kept busy."""
    memory: int | None
    gpu: float | None
    """GPUs, likewise. A share can keep more busy than it holds."""
    gpu_memory: int | None


class UsePoint(AmountsView):
    """The means over one step."""

    time: datetime
    """When the step began."""


class MemberSeries(View):
    host: str
    node: str
    simulated: bool
    held: AmountsView
    peak: AmountsView
    """The highest single measurements."""
    step: int
    """Seconds between points. It doubles as the attempt goes on."""
    points: list[UsePoint]
    """Empty if it has not been measured yet, or no longer has a record."""


class Advice(View):
    message: str
    options: dict[str, str]
    """The options of a session to change, as they are written: `{"gpu": "0.25"}`."""


class SessionSeries(View):
    attempt: int
    members: list[MemberSeries]
    advice: Advice | None
    """Present if it has used far less than it held."""


class ClusterPoint(View):
    """The means over one step, added up over all members."""

    time: datetime
    """When the step began."""
    granted: AmountsView
    used: AmountsView
    """Of the members that could be measured."""


class ClusterSeries(View):
    step: int
    """Seconds between points."""
    points: list[ClusterPoint]


class SpanView(View):
    """One attempt's hold on its grants."""

    attempt: int
    start: datetime
    end: datetime | None
    nodes: list[str]
    gpu: float
    """Of all its members."""


class TimelineRow(View):
    """It has nothing that a session's outline lacks."""

    id: str
    name: str
    kind: str
    owner: str
    project: str
    state: State
    reason: str | None
    created_at: datetime
    spans: list[SpanView]


class Timeline(View):
    since: datetime
    until: datetime
    total: int
    """How many sessions match, with those beyond the limit."""
    sessions: list[TimelineRow]
