"""The schema. Every change needs a migration, and a test compares the two."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

REVISION = "0009"
"""The newest migration."""

metadata = MetaData(
    # SQLite can alter only constraints that have names.
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)

_OPTIONAL_JSON = JSON(none_as_null=True)

installation = Table("installation", metadata, Column("id", Text, primary_key=True))

sessions = Table(
    "sessions",
    metadata,
    Column("arrival", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False, index=True),
    Column("owner", Text, nullable=False),
    Column("project", Text, nullable=False),
    Column("idempotency_key", Text),
    Column("spec", JSON, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("phase", Text),
    Column("outcome", Text),
    Column("reason", Text),
    Column("message", Text),
    Column("exit_code", Integer),
    Column("attempt", Integer, nullable=False),
    Column("run", Integer, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("ended_at", Double, index=True),
    Column("preemptions", Integer, nullable=False, server_default="0"),
    Column("array_id", Text, index=True),
    Column("idle", _OPTIONAL_JSON),
    Column("mlflow", _OPTIONAL_JSON),
    Column("pruned_at", Double),
    Index(None, "pruned_at", "ended_at"),
    UniqueConstraint("owner", "idempotency_key"),
    sqlite_autoincrement=True,
)

members = Table(
    "members",
    metadata,
    Column("session_id", ForeignKey("sessions.id", ondelete="CASCADE"), primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("rank", Integer, primary_key=True),
    Column("host", Text, nullable=False),
    Column("node", Text, nullable=False),
    Column("engine", Text, nullable=False),
    Column("simulated", Boolean, nullable=False),
    Column("grant", JSON, nullable=False),
    Column("limits", JSON, nullable=False),
    Column("granted_at", Double, nullable=False),
    Column("released_at", Double, index=True),
    Column("prices", _OPTIONAL_JSON),
)

drains = Table(
    "drains",
    metadata,
    Column("node", Text, primary_key=True),
    Column("reason", Text),
    Column("since", Double, nullable=False),
)

added_nodes = Table(
    "added_nodes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("config", JSON, nullable=False),
)

history = Table(
    "history",
    metadata,
    # The event stream's cursor, so an id is never used again.
    Column("id", Integer, primary_key=True),
    Column("session_id", ForeignKey("sessions.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("time", Double, nullable=False),
    Column("event", Text, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("message", Text),
    sqlite_autoincrement=True,
)

users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    Column("number", Integer, nullable=False, unique=True),
    Column("source", Text, nullable=False),
    Column("is_admin", Boolean, nullable=False),
    Column("is_disabled", Boolean, nullable=False),
    Column("unix", _OPTIONAL_JSON),
    Column("quota", JSON, nullable=False),
)

projects = Table(
    "projects",
    metadata,
    Column("name", Text, primary_key=True),
    Column("quota", JSON, nullable=False),
    Column("pools", _OPTIONAL_JSON),
    Column("images", _OPTIONAL_JSON),
    Column("mlflow", _OPTIONAL_JSON),
)

memberships = Table(
    "memberships",
    metadata,
    Column("user", ForeignKey("users.name", ondelete="CASCADE"), primary_key=True),
    Column("project", ForeignKey("projects.name", ondelete="CASCADE"), primary_key=True),
    Column("role", Text, nullable=False),
    Column("source", Text, nullable=False),
)

keys = Table(
    "keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("user", ForeignKey("users.name", ondelete="CASCADE"), nullable=False),
    Column("digest", Text, nullable=False),
    Column("label", Text),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Column("revoked_at", Double),
    Column("used_at", Double),
)

measurements = Table(
    "measurements",
    metadata,
    Column("session_id", ForeignKey("sessions.id", ondelete="CASCADE"), primary_key=True),
    Column("month", Text, primary_key=True),
    Column("gpu_seconds", Double, nullable=False),
    Column("busy_seconds", Double, nullable=False),
    Column("joules", Double, nullable=False),
)

member_series = Table(
    "member_series",
    metadata,
    Column("session_id", ForeignKey("sessions.id", ondelete="CASCADE"), primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("host", Text, primary_key=True),
    Column("start", Double, nullable=False),
    Column("step", Integer, nullable=False),
    # A list of CPUs, memory, GPUs and GPU memory for each step; and one such list.
    Column("means", JSON, nullable=False),
    Column("peaks", JSON, nullable=False),
    Column("measured_at", Double, nullable=False, index=True),
)

cluster_series = Table(
    "cluster_series",
    metadata,
    Column("step", Integer, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    # Each amount is multiplied by the seconds for which it was used, so that rows add up.
    Column("cpu", Double),
    Column("memory", Double),
    Column("gpu", Double),
    Column("gpu_memory", Double),
)

audit = Table(
    "audit",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("time", Double, nullable=False, index=True),
    Column("user", Text, nullable=False),
    Column("credential", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("target", Text),
    Column("allowed", Boolean, nullable=False),
    Column("detail", JSON, nullable=False),
    sqlite_autoincrement=True,
)

vfolders = Table(
    "vfolders",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("creator", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("volume", Text),
    Column("source", Text),
    Column("is_writable", Boolean, nullable=False),
    Column("quota", BigInteger),
    Column("state", Text, nullable=False),
    Column("trashed_at", Double),
    Column("shares", JSON, nullable=False),
    Column("former_names", JSON, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("files", BigInteger, nullable=False),
    Column("measured_at", Double),
)

apps = Table(
    "apps",
    metadata,
    Column("id", Text, primary_key=True),
    Column("session_id", ForeignKey("sessions.id", ondelete="CASCADE"), nullable=False),
    Column("member", Text, nullable=False),
    Column("template", Text),
    Column("parameters", JSON, nullable=False),
    Column("port", Integer),
    Column("created_at", Double, nullable=False),
    Column("shared_with", JSON, nullable=False),
)

services = Table(
    "services",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("replicas", Integer, nullable=False),
    Column("current", JSON, nullable=False),
    Column("fallback", _OPTIONAL_JSON),
    Column("last_number", Integer, nullable=False),
    Column("problem", Text),
    Column("idempotency_key", Text),
    Column("shared_with", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
)
