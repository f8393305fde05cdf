"""A controller with as many nodes and sessions as the sidebar is meant to bear."""

from tests.support.waiting import eventually

NODES, SWEEPS, EACH = 200, 5, 1000
RUNNING_OF_EACH = 4
"""Each is a real process, so the rest wait for their array's limit."""


def with_many_nodes(site):
    node = 'simulate = "dgx-h100"'
    site.configure("".join(f"[nodes.gpu{number:03}]\n{node}\n" for number in range(NODES)))
    return site


def submit_sweeps(site):
    """Returns the arrays' ids, once those that can run do."""
    body = {"command": ["sleep", "3600"], "gpu": 2, "array": list(range(EACH))}
    sweeps = [
        site.api("POST", "arrays", body | {"name": f"sweep{n}", "array_limit": RUNNING_OF_EACH})
        for n in range(SWEEPS)
    ]
    first = [session["id"] for sweep in sweeps for session in sweep[:RUNNING_OF_EACH]]
    for each in first:
        eventually(lambda each=each: site.api("GET", f"sessions/{each}")["state"] == "running")
    return [sweep[0]["array"]["id"] for sweep in sweeps]
