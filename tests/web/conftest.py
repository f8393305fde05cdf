import json
from types import SimpleNamespace

import pytest

from tests.support.programs import ECHO
from tests.support.site import Site

_CONFIGURATION = f"""
[team]
trust_everyone = true

[apps.templates.echo]
title = "Echo"
command = {json.dumps([*ECHO, "{port}", "{word}"])}
parameters = {{ word = "usual" }}
env = {{ HIDDEN = "{{token}}" }}
headers = {{ X-Proof = "{{token}}" }}

[apps.templates.crash]
command = ["sh", "-c", "echo no such logdir >&2", "{{port}}"]

[apps.templates.absent]
command = ["no-such-program", "{{port}}"]
"""


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """`aliquot serve`, with one GPU. `ann` and `bob` are in the project `lab`, and `eve` is not."""
    site = Site(tmp_path_factory.mktemp("web")).with_one_gpu(_CONFIGURATION)
    team = SimpleNamespace(site=site, server=site.serve())
    site.api("POST", "projects", {"name": "lab"})
    team.keys = {name: site.add_user(name, projects=["lab"]) for name in ("ann", "bob")}
    team.keys["eve"] = site.add_user("eve")
    team.ann, team.bob, team.eve = map(team.server.client, team.keys.values())
    yield team
    site.close()
    logs = "".join(log.read_text() for log in site.folder.glob("server-*.log"))
    assert "Traceback" not in logs, logs[logs.find("Traceback") - 300 :][:5000]
