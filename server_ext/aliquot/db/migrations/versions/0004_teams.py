"""Users, projects and keys; idle warnings; prices and measurements; the audit log."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def _owned_by(column: str, parent: str, **options: bool) -> sa.Column[str]:
    return sa.Column(column, sa.Text, sa.ForeignKey(parent, ondelete="CASCADE"), **options)  # type: ignore[arg-type]


def upgrade() -> None:
    op.add_column("sessions", sa.Column("idle", sa.JSON))
    op.add_column("members", sa.Column("prices", sa.JSON))
    op.create_index("ix_members_released_at", "members", ["released_at"])
    op.create_table(
        "users",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, nullable=False, unique=True),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("is_admin", sa.Boolean, nullable=False),
        sa.Column("is_disabled", sa.Boolean, nullable=False),
        sa.Column("unix", sa.JSON),
        sa.Column("quota", sa.JSON, nullable=False),
    )
    projects = op.create_table(
        "projects",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("quota", sa.JSON, nullable=False),
        sa.Column("pools", sa.JSON),
        sa.Column("images", sa.JSON),
    )
    op.bulk_insert(projects, [{"name": "default", "quota": {}}])
    op.create_table(
        "memberships",
        _owned_by("user", "users.name", primary_key=True),
        _owned_by("project", "projects.name", primary_key=True),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
    )
    op.create_table(
        "keys",
        sa.Column("id", sa.Text, primary_key=True),
        _owned_by("user", "users.name", nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("label", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double),
        sa.Column("revoked_at", sa.Double),
        sa.Column("used_at", sa.Double),
    )
    op.create_table(
        "measurements",
        _owned_by("session_id", "sessions.id", primary_key=True),
        sa.Column("month", sa.Text, primary_key=True),
        sa.Column("gpu_seconds", sa.Double, nullable=False),
        sa.Column("busy_seconds", sa.Double, nullable=False),
        sa.Column("joules", sa.Double, nullable=False),
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("credential", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("target", sa.Text),
        sa.Column("allowed", sa.Boolean, nullable=False),
        sa.Column("detail", sa.JSON, nullable=False),
        sqlite_autoincrement=True,
    )
