"""The API over HTTP, as any other program would use it."""

import json
import socket
import sys

import httpx
import pytest
from openapi_spec_validator import validate
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from aliquot.client import background_loop
from aliquot.client.api import Api
from aliquot.client.connection import Connection
from aliquot.client.destination import find_destination
from aliquot.client.tunnel import LocalPort
from aliquot.server.api.routing import ROUTES
from tests.engines.conformance import ECHO_SERVER
from tests.support.site import PLAIN_HTTP, until_file
from tests.support.waiting import eventually

API = "aliquot/api/v1"

pytestmark = pytest.mark.usefixtures("client")


@pytest.fixture
def server(shared_site):
    return shared_site.server


def open_socket(server, path, key=None):
    headers = {"Authorization": f"token {key or server.token}"}
    return connect(
        f"{server.url.replace('http', 'ws')}{API}/{path}", additional_headers=headers, proxy=None
    )


def test_the_openapi_document_is_valid_and_has_every_route(server):
    document = server.http.get(f"{API}/openapi.json").json()
    validate(document)
    assert sum(map(len, document["paths"].values())) == len(ROUTES)


@pytest.mark.parametrize(
    "header", [None, "token wrong", "", "token", "token aq_", "token aqm_", "Basic x"]
)
def test_nothing_but_a_valid_key_will_do(server, header):
    headers = {} if header is None else {"Authorization": header}
    reply = httpx.get(f"{server.url}{API}/info", headers=headers, **PLAIN_HTTP)
    assert (reply.status_code, reply.json()["error"]["code"]) == (401, "unauthenticated")


def test_a_key_in_the_url_counts_for_nothing(server):
    assert server.ask("GET", f"info?token={server.token}", None).status_code == 401


@pytest.mark.parametrize(
    "path", ["", "api", "api/kernels", "api/contents", "lab", "login", "metrics", "static/x"]
)
def test_serve_offers_nothing_of_jupyters(server, path):
    reply = server.http.get(path)
    assert (reply.status_code, reply.json()["error"]["code"]) == (404, "not-found")


def test_a_plain_http_client_inherits_nothing(server, client):
    reply = server.http.post(
        f"{API}/sessions", json={"command": ["sh", "-c", "pwd; env"], "gpu": 0.25}
    )
    assert (reply.status_code, reply.json()["state"]) == (201, "starting")
    client.session(reply.json()["id"]).wait()
    logs = server.http.get(f"{API}/sessions/{reply.json()['id']}/logs")
    assert logs.headers["Content-Type"].startswith("text/plain")
    assert logs.text.splitlines()[0].endswith("/user")
    assert "ALIQUOT_HOME" not in logs.text


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("POST", "sessions", b"{oops", 400, "not JSON"),
        ("POST", "sessions", b"", 400, "not JSON"),
        ("POST", "sessions", b"\xff\xfe\xfd", 400, "not UTF-8"),
        ("POST", "sessions", b"[1]", 400, "keys and values"),
        ("POST", "sessions", b"[" * 100_000, 400, "ordinary depth"),
        ("POST", "sessions", b'{"command": ["x"], "gpu": NaN}', 400, "not a number"),
        ("POST", "sessions", b'{"command": ["x"], "gpu": [1]}', 400, "not a number"),
        ("POST", "sessions", b'{"command": ["\\ud800"]}', 400, "UTF-8"),
        ("POST", "sessions", b'{"command": ["x"], "gpu": 2}', 400, "at most 1 GPU"),
        ("POST", "sessions", b" " * 3_000_000, 413, "over 1 MiB"),
        ("GET", "sessions?al=true", None, 400, "Did you mean 'all'"),
        ("GET", "sessions/absent", None, 404, "No session"),
        ("GET", "sessions/%ff", None, 400, "Invalid unicode"),
        ("GET", "absent", None, 404, "no route"),
        ("GET", "events", None, 400, "WebSocket"),
        ("DELETE", "nodes", None, 405, "takes GET"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_a_4xx_that_names_the_cause(
    server, client, method, path, body, status, words
):
    reply = server.http.request(method, f"{API}/{path}", content=body)
    assert reply.status_code == status
    assert reply.json()["error"].keys() == {"code", "message"}
    assert words in reply.json()["error"]["message"]
    assert client.sessions() == []


def test_the_event_stream_opens_with_a_snapshot_and_resumes_without_a_gap(server, client):
    with open_socket(server, "events") as stream:
        snapshot = json.loads(stream.recv())
    assert (snapshot["type"], snapshot["nodes"][0]["name"]) == ("snapshot", "box")

    job = client.submit(["true"]).wait()
    with open_socket(server, f"events?after={snapshot['id']}") as stream:
        missed = [json.loads(stream.recv()) for _ in job.history()]
        assert [event["change"]["event"] for event in missed] == [
            entry.event for entry in job.history()
        ]
        assert [event["id"] - snapshot["id"] for event in missed] == [1, 2, 3, 4, 5]
        assert json.loads(stream.recv())["type"] == "node"
    with open_socket(server, f"events?after={10**20}") as stream:
        assert json.loads(stream.recv())["type"] == "snapshot"


def test_events_tell_of_holders_and_of_places_in_the_queue(client, tmp_path):
    jobs = [client.submit(until_file(tmp_path / "never"), gpu=1) for _ in range(3)]
    events = client.events()
    next(events)
    jobs[1].stop()
    moved = next(
        event for event in events if event.type == "session" and event.session.id == jobs[2].id
    )
    assert (moved.change, moved.session.position) == (None, 1)
    jobs[0].stop()
    holders = (event.node.gpus[0].holders for event in events if event.type == "node")
    assert next(filter(None, holders))[0].session_id == jobs[2].id


def test_the_tunnel_carries_a_stream_to_a_members_own_port_only(server, client):
    job = client.submit([sys.executable, "-c", ECHO_SERVER, "127.0.0.1", "0"])
    port = int(eventually(lambda: job.logs().endswith("\n") and job.logs()).split()[1])
    api = Api(Connection(find_destination(server.url, server.token)))
    local = LocalPort(lambda: api.tunnel(job.id, port))
    with socket.create_connection(("127.0.0.1", background_loop.run(local.open()))) as stream:
        stream.sendall(b"ping" * 2_000_000)
        stream.shutdown(socket.SHUT_WR)
        assert stream.makefile("rb").read() == b"PING" * 2_000_000
    background_loop.run(local.close())

    with socket.create_server(("127.0.0.1", 0)) as ours, pytest.raises(InvalidStatus, match="409"):
        open_socket(server, f"sessions/{job.id}/tunnel/{ours.getsockname()[1]}")


def test_usage_signal_and_restart_of_a_batch_session(server, client, tmp_path):
    job = client.submit(until_file(tmp_path / "never"))
    eventually(lambda: job.logs() and job.state == "running")
    path = f"{API}/sessions/{job.id}"
    assert server.http.get(f"{path}/usage").json()[0]["processes"] >= 1
    assert server.http.post(f"{path}/restart", json={"run": 1}).status_code == 409
    assert server.http.post(f"{path}/signal", json={"signal": "SIGUSR1"}).status_code == 204
    assert "ended by SIGUSR1" in job.wait().message
