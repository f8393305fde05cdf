"""The HTTP API, as the controller serves it. Importing a module declares its routes."""

from aliquot.server.api import (  # noqa: F401
    apps,
    cache,
    controller,
    files,
    mlflow,
    nodes,
    reports,
    services,
    sessions,
    sockets,
    team,
    vfolder_files,
    vfolders,
)
