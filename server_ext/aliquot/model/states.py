"""The words for where a session stands, and why."""

from enum import StrEnum


class Kind(StrEnum):
    BATCH = "batch"
    KERNEL = "kernel"
    INTERACTIVE = "interactive"
    """Holds its resources for a client that talks to its members, as a notebook to its ranks."""
    SERVICE = "service"
    """Answers on its port until it is stopped."""

    @property
    def is_attended(self) -> bool:
        """It has a client, which restarts it in place, and without which it is idle."""
        return self in (Kind.KERNEL, Kind.INTERACTIVE)


class State(StrEnum):
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self in (State.SUCCEEDED, State.FAILED, State.CANCELLED)

    @property
    def holds_grant(self) -> bool:
        return self in (State.STARTING, State.RUNNING, State.STOPPING)


class Phase(StrEnum):
    """A step inside a state."""

    PULLING = "pulling"
    """A starting session's image is being fetched. Its message says how far that is."""
    STAGING = "staging"
    """Its vfolders are being copied to its nodes. Likewise."""
    EXITED = "exited"
    """A kernel, or a member of an interactive session, has ended. Its client may restart it."""
    RESTARTING = "restarting"
    OVERDUE = "overdue"
    """A stopping session's processes outlast SIGKILL, or its engine does not answer."""
    WRITING_BACK = "writing-back"
    """Its processes are gone, and what they wrote to copies of vfolders is being sent."""


class Reason(StrEnum):
    # Why a session waits.
    INSUFFICIENT_GPU = "insufficient-gpu"
    INSUFFICIENT_CPU = "insufficient-cpu"
    INSUFFICIENT_MEMORY = "insufficient-memory"
    QUEUED_BEHIND = "queued-behind"
    UNSCHEDULABLE = "unschedulable"
    NODE_DRAINED = "node-drained"
    NODE_UNREACHABLE = "node-unreachable"
    DEPENDENCY = "dependency"
    START_TIME = "start-time"
    ARRAY_LIMIT = "array-limit"
    QUOTA = "quota"
    # Why it waits, or a warning while it runs.
    GPU_OUT_OF_SERVICE = "gpu-out-of-service"
    # A warning.
    MPS_ABSENT = "mps-absent"
    # A warning, and then why the attempt ended.
    OVER_SHARE = "over-share"
    IDLE = "idle"
    # Why an attempt ended.
    EXIT_CODE = "exit-code"
    START_FAILED = "start-failed"
    START_TIMEOUT = "start-timeout"
    IMAGE_MISSING = "image-missing"
    PULL_FAILED = "pull-failed"
    ADMISSION_REFUSED = "admission-refused"
    MOUNT_FAILED = "mount-failed"
    WRITE_BACK_FAILED = "write-back-failed"
    DISK_FULL = "disk-full"
    OOM = "oom"
    EVICTED = "evicted"
    TIME_LIMIT = "time-limit"
    STOPPED = "stopped"
    PREEMPTED = "preempted"
    DEPENDENCY_FAILED = "dependency-failed"
    CLIENT_LOST = "client-lost"
    NODE_REBOOTED = "node-rebooted"
    NODE_LOST = "node-lost"
    MEMBER_LOST = "member-lost"
    UNHEALTHY = "unhealthy"
