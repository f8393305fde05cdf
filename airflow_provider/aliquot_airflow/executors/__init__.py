"""`AliquotExecutor`, which runs any task as a session."""

from aliquot_airflow.executors.executor import AliquotExecutor

__all__ = ["AliquotExecutor"]
