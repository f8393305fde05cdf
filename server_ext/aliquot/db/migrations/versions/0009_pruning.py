"""When a session's logs and history were removed."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("sessions", sa.Column("pruned_at", sa.Double))
    op.create_index("ix_sessions_pruned_at", "sessions", ["pruned_at", "ended_at"])
    op.create_index("ix_audit_time", "audit", ["time"])
