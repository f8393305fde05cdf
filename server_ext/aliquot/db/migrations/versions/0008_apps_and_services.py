"""Apps and services."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "apps",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column(
            "session_id", sa.Text, sa.ForeignKey("sessions.id", ondelete="CASCADE"), nullable=False
        ),
        sa.Column("member", sa.Text, nullable=False),
        sa.Column("template", sa.Text),
        sa.Column("parameters", sa.JSON, nullable=False),
        sa.Column("port", sa.Integer),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("shared_with", sa.JSON, nullable=False),
    )
    op.create_table(
        "services",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("replicas", sa.Integer, nullable=False),
        sa.Column("current", sa.JSON, nullable=False),
        sa.Column("fallback", sa.JSON),
        sa.Column("last_number", sa.Integer, nullable=False),
        sa.Column("problem", sa.Text),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("shared_with", sa.JSON, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
    )
