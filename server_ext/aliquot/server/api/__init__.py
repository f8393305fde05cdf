"""The HTTP API, as the controller serves it. Importing a module declares its routes."""

from aliquot.server.api import (  # noqa: F401
    cache,
    files,
    mlflow,
    reports,
    requests,
    sockets,
    team,
    vfolder_files,
    vfolders,
)
