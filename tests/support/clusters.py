"""For a site with Kubernetes attached."""

import pytest

from tests.support.waiting import eventually, in_state
from tests.testbeds.docker import SMALL_IMAGE

ON_A_CLUSTER = [pytest.mark.full, pytest.mark.timeout(600)]
"""The first test's time includes starting the cluster."""
POOL = f'[pools.default]\nimage = "{SMALL_IMAGE}"'
IDLE = "echo ready; while :; do sleep 0.1; done"


def attached(site, kubectl, keys="", controller="", more=""):
    """Starts its controller, and waits for the nodes."""
    settings = f"[controller]\nstop_grace = 1\n{controller}\n{POOL}"
    site.configure(f"{settings}\n{kubectl.table(keys)}\n{more}")
    site.user = site.start_controller()
    eventually(lambda: not any(node.unreachable for node in site.user.nodes()), 120)
    return site


def running(site, script=IDLE, **options):
    session = site.user.submit(["sh", "-c", script], workdir=site.work, **options)
    members = in_state(session, "running").members
    eventually(lambda: session.logs().count("ready") == len(members))
    return session


def pod_of(session, host="main1"):
    return f"aliquot-{session.id}-{session.info.attempt}-{host}"


def node(site, name):
    return next((each for each in site.user.nodes() if each.name == name), None)


def tidy(site, kubectl):
    for session in site.user.sessions():
        session.stop()
    log = (site.state() / "controller.log").read_text()
    print(log[-6000:])
    assert "Traceback" not in log
    eventually(lambda: not kubectl.leftovers())
