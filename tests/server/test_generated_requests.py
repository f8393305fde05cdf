"""schemathesis against `aliquot serve --demo`.

`ALIQUOT_FUZZ_EXAMPLES=100` tries so many requests on each route, and also each boundary value.
`ALIQUOT_FUZZ_SEED` gives other ones.
"""

import getpass
import json
import os
import re
import shutil
import socket
import sys
import tarfile
from collections import defaultdict
from pathlib import Path

import pytest

from tests.engines.conformance import ECHO_SERVER
from tests.support.waiting import eventually

EXAMPLES = os.environ.get("ALIQUOT_FUZZ_EXAMPLES")
SEED = os.environ.get("ALIQUOT_FUZZ_SEED", "1")
REPOSITORY = Path(__file__).parents[2]
CONFIGURATION = """
[team]
trust_everyone = true

[apps.templates.nothing]
command = ["true", "{port}"]
start_timeout = 1
"""
SOUND = {
    "/sessions": {"command": ["true"]},
    "/arrays": {"command": ["true"], "array": [0, 1]},
    "/previews": {"gpu": 1},
    "/services": {"name": "service", "command": ["true"]},
    "/services/{service}": {"command": ["true"]},
    "/sessions/{id}/apps": {"port": 0},
    "/apps/{app}/shares": {"party": "ann"},
    "/nodes": {"address": ""},
    "/users": {"name": "user"},
    "/projects": {"name": "project"},
    "/projects/{name}/mlflow/start": {"cpu": 1},
    "/vfolders": {"name": "vfolder"},
    "/vfolders/{vfolder}/clone": {"name": "clone"},
    "/vfolders/{vfolder}/copy": {"path": "folder", "target": "copy"},
    "/vfolders/{vfolder}/links": {"path": "link", "target": "folder"},
}
"""What most requests for these routes begin from, before their fields are pinned."""


@pytest.fixture
def refusing_port():
    """It is ours, and nothing listens on it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def populate(server, client):
    """Gives the names of what it has made. What a route would use up has a spare."""

    def post(route, **body):
        return server.http.post(f"aliquot/api/v1/{route}", json=body).raise_for_status().json()

    def port_of(session):
        return int(eventually(lambda: (text := session.logs()).endswith("\n") and text).split()[1])

    listening = [sys.executable, "-c", ECHO_SERVER, "127.0.0.1", "0"]
    job, other = (client.submit(listening, gpu=0.25) for _ in range(2))
    spare = client.submit(["sleep", "3600"])
    (waiting,) = client.submit_array(["true"], [0], start_at="+1d")
    port = port_of(job)
    for name in ("lab", "spare"):
        post("projects", name=name)
    post("users", name="ann", projects=["lab"])
    for name in ("data", "renamed", "spare", "changed", "restored", "purged"):
        client.vfolders.create(name)
    for name in ("restored", "purged"):
        client.vfolders.remove(name)
    for name in ("data", "changed"):
        server.files().pipe_file(f"{name}/folder/file", b"content")
    services = [client.services.create(name, ["true"], replicas=0).id for name in ("a", "b")]
    usual = {
        "id": job.id,
        "port": str(port),
        "vfolder": "data",
        "app": client.apps.open(job.id, port).id,
        "service": services[0],
        "upload": post("vfolders/data/uploads", path="large")["id"],
    }
    by_route = {
        r"/sessions/.*/(stop|signal)": {"id": spare.id},
        r"/arrays/.*": {"name": waiting.info.array.id},
        r"/nodes/.*": {"name": "demo-2"},
        r"/users/.*": {"name": "ann"},
        r"/projects/.*": {"name": "lab"},
        r"/projects/.*/remove": {"name": "spare"},
        r"/keys/.*": {"name": post("keys", user="ann")["id"]},
        r"/apps/.*/passes": {"name": usual["app"]},
        r"/apps/.*/close": {"app": client.apps.open(other.id, port_of(other)).id},
        r"/vfolders/.*/(delete|move|links)": {"vfolder": "changed"},
        r"/services/.*/remove": {"service": services[1]},
        r"/vfolders/\{vfolder\}": {"vfolder": client.vfolders.get("renamed").id},
        r"/vfolders/.*/trash": {"vfolder": "spare"},
        r"/vfolders/.*/discard": {"upload": post("vfolders/data/uploads", path="other")["id"]},
        r"/trash/.*/restore": {"trashed": "restored"},
        r"/trash/.*/purge": {"trashed": "purged"},
    }
    return usual, by_route, post("keys", user="ann")["key"]


def empty_bundle(server):
    with server.open("bundles", server.token) as line:
        line.send(bytes(tarfile.RECORDSIZE))
        line.send(b"")
        return json.loads(line.recv())["id"]


def pinned(site, port, refusing_port):
    """For every field that names something outside the controller's own records."""
    (environment := site.folder / "environment/bin").mkdir(parents=True)
    (environment / "python").symlink_to(shutil.which("true"))
    (environment.parent / "pyvenv.cfg").touch()
    (source := site.folder / "source").mkdir()
    return {
        "command": ["true"],
        "template": "nothing",
        "environment": str(environment.parent),
        "workdir": str(site.work),
        "image": f"127.0.0.1:{refusing_port}/nothing",
        "address": f"unix://{site.folder}/no-docker.sock",
        "advertise": "127.0.0.1",
        "shared": [str(site.work)],
        "source": str(source),
        "options": {},
        "uri": f"http://127.0.0.1:{refusing_port}",
        "port": int(port),
        "unix": {"name": getpass.getuser()},
    }


@pytest.mark.timeout(0 if EXAMPLES else 600)
def test_no_generated_request_gives_a_5xx_or_a_traceback(site, refusing_port):
    site.configure(CONFIGURATION)
    server = site.serve("--demo")
    document = server.http.get("aliquot/api/v1/openapi.json").json()
    with server.client() as client:
        usual, by_route, user_key = populate(server, client)
    paths = {path: dict(usual) for path in document["paths"]}
    for pattern, names in by_route.items():
        for path in filter(re.compile(pattern).fullmatch, paths):
            paths[path] |= names
    facts = {
        "paths": paths,
        "sound": SOUND | {"/sessions/{id}/edits": {"bundle": empty_bundle(server)}},
        "pinned": pinned(site, usual["port"], refusing_port),
        "names": {"project": "lab", "pool": "default", "volume": "local", "member": "main1"}
        | {"user": "ann", "party": "ann", "session": usual["id"], "signal": "SIGCONT"}
        | {"path": "folder/file"},
        "admin_key": server.token,
        "user_key": user_key,
        "answers": str(answers := site.folder / "answers"),
    }
    (site.work / "facts.json").write_text(json.dumps(facts))
    (site.work / "openapi.json").write_text(json.dumps(document))

    run = site.spawn(
        "schemathesis",
        *("run", "openapi.json", f"--url={server.url}aliquot/api/v1", f"--seed={SEED}"),
        f"--phases={'coverage,fuzzing' if EXAMPLES else 'fuzzing'}",
        f"--max-examples={EXAMPLES or 8}",
        *("--checks=not_a_server_error", "--max-redirects=0", "--request-timeout=120"),
        *("--generation-with-security-parameters=false", "--generation-database=none"),
        *("--no-shrink", "--continue-on-failure", "--suppress-health-check=all", "--warnings=off"),
        env={
            "SCHEMATHESIS_HOOKS": "tests.support.fuzzing",
            "PYTHONPATH": str(REPOSITORY),
            "ALIQUOT_FUZZ_FACTS": "facts.json",
        },
    )
    said = "".join(run.communicate())
    print(said)

    log = server.log.read_text()
    assert "Traceback" not in log, log[log.find("Traceback") - 300 :][:5000]
    assert run.returncode == 0
    statuses = defaultdict(set)
    for route, status, _ in map(json.loads, answers.read_text().splitlines()):
        statuses[route].add(status)
    routes = [f"{method.upper()} {path}" for path in paths for method in document["paths"][path]]
    assert [route for route in routes if not statuses[route] - {404, 405}] == []
    assert server.http.get("aliquot/api/v1/health").is_success
