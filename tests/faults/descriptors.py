"""A controller's open files, with its connections to Docker apart."""

import os
from contextlib import suppress
from pathlib import Path

from tests.testbeds.hosts import run

KEPT_FOR_A_NODE = 25 + 16
"""Docker's library keeps idle connections for its last 25 URLs, and 16 threads may share a URL."""


def descriptors_of(pid):
    """How many are connections to Docker, and the others but those that a client keeps open."""
    sockets = [line.split() for line in run("ss", "--unix", "--numeric", "-H").splitlines()]
    to_docker = {f"socket:[{each[-1]}]" for each in sockets if f"/docker-{pid}-" in each[4]}
    served = (each for each in sockets if each[4].endswith("controller.sock") and each[-1] != "0")
    of_clients = {f"socket:[{each[5]}]" for each in served}
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found.append(os.readlink(link))
    others = [each for each in found if each not in to_docker]
    return len(found) - len(others), [each for each in others if each not in of_clients]
