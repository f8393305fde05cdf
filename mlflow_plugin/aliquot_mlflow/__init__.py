"""Aliquot's plugin for MLflow: a project backend, a deployment target, and `vfolder://`."""

# MLflow imports this package as it is imported itself, so the client loads only when it is used.
from functools import cache

import aliquot

__all__ = ["tracking_uri"]


def tracking_uri(project: str | None = None) -> str:
    """Where this process reaches a project's server, for `mlflow.set_tracking_uri`."""
    return _lasting_client().mlflow.tracking_uri(project)


@cache
def _lasting_client() -> "aliquot.Client":
    return aliquot.Client(patience=60)
