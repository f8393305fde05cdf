"""The HTTP API, as the controller serves it. Importing a module declares its routes."""

from aliquot.server.api import files, reports, requests, sockets, team  # noqa: F401
