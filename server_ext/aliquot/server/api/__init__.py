"""The HTTP API, as the controller serves it. Importing a module declares its routes."""

from aliquot.server.api import (  # noqa: F401
    apps,
    cache,
    files,
    mlflow,
    reports,
    requests,
    services,
    sockets,
    team,
    vfolder_files,
    vfolders,
)
