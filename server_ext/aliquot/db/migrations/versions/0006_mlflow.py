"""Projects' MLflow servers, and sessions' runs."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for table in ("projects", "sessions"):
        op.add_column(table, sa.Column("mlflow", sa.JSON))
