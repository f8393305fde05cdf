"""What `try` runs."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.testbeds.docker import IMAGE, OUR_PYTHON, two_engines
from tests.testbeds.hosts import Lab
from tests.testbeds.kubernetes import PROGRAMS, Kubernetes


def docker(lab):
    node = f'engine = "docker"\nshared = {OUR_PYTHON}'
    tables = (f'[nodes.{e.name}]\n{node}\naddress = "ssh://{e.name}"\n' for e in two_engines(lab))
    return "".join(tables), {}


def kubernetes(lab):
    """The command's `kubectl` is an administrator's. The controller has only the shipped role."""
    cluster = Kubernetes(lab)
    (lab.folder / "bin/kubectl").symlink_to(PROGRAMS / "kubectl")
    return cluster.table(), {"KUBECONFIG": str(cluster.admin)}


start = {"docker": docker, "kubernetes": kubernetes}.get("".join(sys.argv[1:2]))
if not (start and sys.argv[2:]):
    sys.exit("Usage: tests/testbeds/try docker|kubernetes COMMAND...")
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))

with Lab() as lab:
    print("Starting the hosts h1 and h2.", file=sys.stderr)
    configuration, more = start(lab)
    (home := lab.folder / "aliquot").mkdir()
    (home / "aliquot.toml").write_text(configuration)
    ours = {name: value for name, value in os.environ.items() if not name.startswith("ALIQUOT_")}
    path = lab.path_before(f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    variables = ours | more | {"PATH": path, "ALIQUOT_HOME": str(home), "IMAGE": IMAGE}
    try:
        subprocess.run(["aliquot", "nodes"], env=variables, stdout=sys.stderr, check=True)
        code = subprocess.run(sys.argv[2:], env=variables).returncode
    finally:
        subprocess.run(["aliquot", "shutdown"], env=variables, capture_output=True)
sys.exit(code)
