"""Measured use over time, of each member and of the cluster."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "member_series",
        sa.Column(
            "session_id",
            sa.Text,
            sa.ForeignKey("sessions.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("attempt", sa.Integer, primary_key=True),
        sa.Column("host", sa.Text, primary_key=True),
        sa.Column("start", sa.Double, nullable=False),
        sa.Column("step", sa.Integer, nullable=False),
        sa.Column("means", sa.JSON, nullable=False),
        sa.Column("peaks", sa.JSON, nullable=False),
        sa.Column("measured_at", sa.Double, nullable=False, index=True),
    )
    op.create_table(
        "cluster_series",
        sa.Column("step", sa.Integer, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        *(sa.Column(name, sa.Double) for name in ("cpu", "memory", "gpu", "gpu_memory")),
    )
