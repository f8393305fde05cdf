"""Vfolders."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "vfolders",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("creator", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("volume", sa.Text),
        sa.Column("source", sa.Text),
        sa.Column("is_writable", sa.Boolean, nullable=False),
        sa.Column("quota", sa.BigInteger),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("trashed_at", sa.Double),
        sa.Column("shares", sa.JSON, nullable=False),
        sa.Column("former_names", sa.JSON, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("files", sa.BigInteger, nullable=False),
        sa.Column("measured_at", sa.Double),
    )
