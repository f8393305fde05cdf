"""What one caller can cost the controller, and that the others do not pay for it."""

import json
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import count, islice
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from aliquot.client.sockets import short_path
from aliquot.model.quantities import MiB
from aliquot.server.api.limits import BURST, Rate
from tests.support.site import Site
from tests.support.waiting import PATIENCE, eventually

API = "aliquot/api/v1"
LOG_LIMIT = 32 * MiB
CONFIGURATION = f"""
[controller]
log_limit = {LOG_LIMIT}

[team]
trust_everyone = true

[api]
requests_per_second = 5
open_sockets = 8
failed_logins_per_second = 1
"""
UPGRADE = (
    "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg==\r\n"
)


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    """Its limits are low, so each test brings its own users."""
    site = Site(tmp_path_factory.mktemp("limits")).with_one_gpu(CONFIGURATION)
    numbers = count()
    strict = SimpleNamespace(site=site, server=site.serve())
    strict.new_key = lambda: site.add_user(f"user{next(numbers)}")
    yield strict
    site.close()
    assert "Traceback" not in strict.server.log.read_text()


def get(server, path, key):
    return server.http.get(f"{API}/{path}", headers={"Authorization": f"token {key}"})


def until_refused(server, key):
    """The statuses before the first 429, and that answer."""
    statuses = []
    while (reply := get(server, "volumes", key)).status_code != 429:
        statuses.append(reply.status_code)
        assert len(statuses) < 5000
    assert reply.headers["Retry-After"] == "1"
    return statuses, reply.json()["error"]


def begun(server, path, key, headers=""):
    """A connection that has read the status of its answer, and that status."""
    line = socket.socket()
    line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    line.settimeout(PATIENCE)
    line.connect(("127.0.0.1", urlsplit(server.url).port))
    head = f"GET /{API}/{path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: token {key}\r\n"
    line.sendall(f"{head}{headers}\r\n".encode("latin-1"))
    return line, int(line.recv(12, socket.MSG_WAITALL)[9:])


def memory_of(server):
    return psutil.Process(server.process.pid).memory_info().rss


def test_a_rate_allows_its_burst_and_then_its_pace_and_saves_up_no_more():
    now = 1000.0
    rate = Rate(4, lambda: now)

    def taken(key):
        return sum(rate.take(key) for _ in range(1000))

    assert (taken("ann"), taken("ann"), taken("bob")) == (4 * BURST, 0, 4 * BURST)
    now += 1
    assert taken("ann") == 4
    now += 10 * BURST
    assert taken("ann") == 4 * BURST


def test_too_many_requests_are_refused_to_their_sender_alone_whose_client_waits(strict):
    server, key, other = strict.server, strict.new_key(), strict.new_key()
    statuses, error = until_refused(server, key)
    assert (len(statuses) >= 5 * BURST, set(statuses)) == (True, {200})
    assert error["code"] == "too-many-requests"
    assert "over 5 requests a second" in error["message"]
    assert get(server, "volumes", other).status_code == 200
    assert get(server, "health", key).status_code == 200
    with server.client(key) as client:
        assert len({client.submit(["true"]).id for _ in range(5)}) == 5


def test_a_job_that_asks_too_much_leaves_its_owner_able_to_stop_it(strict):
    server, key = strict.server, strict.new_key()
    with server.client(key) as client:
        job = client.submit(["sh", "-c", 'echo "$ALIQUOT_TOKEN"; exec sleep 600'])
        _, error = until_refused(server, eventually(job.logs).strip())
    assert job.id in error["message"]
    assert server.ask("POST", f"sessions/{job.id}/stop", key).status_code == 200


def test_failed_logins_are_limited_and_keep_no_good_key_out(strict):
    server = strict.server
    statuses, error = until_refused(server, "aq_stale")
    assert (len(statuses) >= BURST, set(statuses)) == (True, {401})
    assert error["code"] == "too-many-failed-logins"
    assert 429 in (get(server, "volumes", f"aq_typo{n}").status_code for n in range(BURST))
    assert get(server, "volumes", strict.new_key()).status_code == 200


def test_a_user_has_only_so_many_sockets_and_their_client_waits_for_one(strict, caplog):
    server, key = strict.server, strict.new_key()
    with ThreadPoolExecutor() as threads, server.client(key) as client, ExitStack() as held:
        for _ in range(8):
            held.enter_context(server.open("events", key)).recv()
        with pytest.raises(InvalidStatus, match="429") as refusal:
            server.open("events", key)
        assert b"has 8 event streams" in refusal.value.response.body
        with server.open("events", strict.new_key()) as anothers:
            assert json.loads(anothers.recv())["type"] == "snapshot"

        waiting = threads.submit(lambda: next(client.events()))
        eventually(lambda: "Waiting, and trying again" in caplog.text)
        held.close()
        assert waiting.result(PATIENCE).type == "snapshot"


def test_a_socket_whose_client_left_before_the_handshake_does_not_count(strict):
    server, key = strict.server, strict.new_key()
    job = server.client(key).submit([sys.executable, "-m", "http.server", "-b", "127.0.0.1", "0"])
    port = eventually(lambda: re.search(r"port (\d+)", job.logs()))[1]
    head = f"GET /aliquot/api/v1/sessions/{job.id}/tunnel/{port} HTTP/1.1\r\nHost: a\r\n"
    for _ in range(8):
        with (
            socket.socket(socket.AF_UNIX) as line,
            short_path(strict.site.state() / "controller.sock") as address,
        ):
            line.connect(address)
            line.sendall(f"{head}Authorization: token {key}\r\n{UPGRADE}\r\n".encode())

    def has_room_for_all():
        with suppress(InvalidStatus), ExitStack() as held:
            return [held.enter_context(server.open("events", key)) for _ in range(8)]

    assert job.stop().state == "cancelled"
    eventually(has_room_for_all)


@pytest.mark.parametrize(
    ("gpu", "status", "words"),
    [
        ("[" * 31 + "]" * 31, 400, "not a number"),
        ("[" * 32 + "]" * 32, 400, "more than 32 levels"),
        ("[" * 900 + "]" * 900, 400, "more than 32 levels"),
        (json.dumps([0] * 100_000), 413, "more than 100,000 values"),
        ("9" * 5000, 400, "ordinary depth and size"),
    ],
    ids=range(5),
)
def test_a_request_has_only_so_many_levels_and_values(strict, gpu, status, words):
    reply = strict.server.http.post(f"{API}/previews", content=f'{{"gpu": {gpu}}}')
    assert (reply.status_code, words in reply.text) == (status, True), reply.text


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("sessions/" + "x" * 21_000, "", 413),
        ("sessions/" + "\xe9" * 20_000, "", 400),
        ("events?session=a#b", UPGRADE, 404),
        ("events?session=\xff", UPGRADE, 400),
        ("sessions/[/output", UPGRADE, 404),
    ],
    ids=range(5),
)
def test_a_long_or_unescaped_url_gets_an_answer(strict, path, headers, status):
    line, got = begun(strict.server, path, strict.server.token, headers)
    line.close()
    assert got == status


def test_a_message_of_over_two_mebibytes_closes_its_socket(strict):
    with strict.server.open("bundles", strict.new_key()) as line:
        with suppress(ConnectionClosedError):
            line.send(bytes(2 * MiB + 1))
            line.send(b"")
        with pytest.raises(ConnectionClosedError):
            line.recv(PATIENCE)


def test_a_job_that_prints_without_end_to_readers_that_never_read_harms_nobody(strict):
    server, key, other = strict.server, strict.new_key(), strict.new_key()
    with server.client(key) as client, server.client(other) as bystander, ExitStack() as held:
        job = client.submit(["yes", "x" * 999])
        logs = strict.site.state() / "process/logs"

        def segments():
            """Their sizes, by where in the output each begins."""
            with suppress(FileNotFoundError):
                return {int(each.name): each.stat().st_size for each in logs.glob(f"{job.id}*/*")}

        def print_more(size):
            begin = max(eventually(segments))
            eventually(lambda: max(segments() or [0]) > begin + size)

        print_more(LOG_LIMIT)
        before = memory_of(server)
        readers = [("output?follow=true", UPGRADE, 101), ("logs?tail=67108864", "", 200)] * 6
        for route, headers, status in readers:
            line, got = begun(server, f"sessions/{job.id}/{route}", key, headers)
            held.enter_context(closing(line))
            assert got == status
        print_more(10 * LOG_LIMIT)

        assert bystander.submit(["echo", "fine"]).wait().logs() == "fine\n"
        assert sum(eventually(segments).values()) <= LOG_LIMIT * 9 // 8
        assert memory_of(server) - before < len(readers) * 10 * MiB
        job.stop()
        assert job.wait().state == "cancelled"


def test_listeners_that_never_read_cost_no_more_as_events_go_by_and_miss_nothing(strict):
    server, key, other = strict.server, strict.new_key(), strict.new_key()
    large = {"env": dict.fromkeys("ABCD", "x" * 60000), "start_at": "8000-01-01T00:00Z"}
    with server.client(other) as bystander, ExitStack() as held:
        for _ in range(6):
            line, status = begun(server, "events", key, UPGRADE)
            held.enter_context(closing(line))
            assert status == 101
        late = held.enter_context(server.open("events", key))
        late.recv(PATIENCE)  # From now on it is owed every event.
        job = server.ask("POST", "sessions", key, {"command": ["true"], **large}).json()["id"]
        before = memory_of(server)

        names = [f"name{number}" for number in range(240)]  # 58 MB for each listener.
        for first in range(0, len(names), 80):  # As many as one administrator may ask at once.
            admin = strict.site.add_user(f"admin{first}", admin=True)
            for name in names[first : first + 80]:
                path, login = f"{API}/sessions/{job}/rename", {"Authorization": f"token {admin}"}
                server.http.post(path, json={"name": name}, headers=login).raise_for_status()

        assert bystander.submit(["echo", "fine"]).wait().logs() == "fine\n"
        assert memory_of(server) - before < 7 * 12 * MiB
        changes = (json.loads(late.recv(PATIENCE)).get("change") or {} for _ in count())
        renamings = (each["id"] for each in changes if each.get("event") == "renamed")
        assert len(set(islice(renamings, len(names)))) == len(names)
    server.ask("POST", f"sessions/{job}/stop", key)


def test_a_large_snapshot_is_made_only_as_fast_as_each_listener_reads_it(strict):
    server, key = strict.server, strict.new_key()
    large = {"env": dict.fromkeys("ABCD", "é" * 30000), "start_at": "8000-01-01T00:00Z"}
    body = {"command": ["true"], "array": list(range(150)), **large}  # 36 MB for each listener.
    array = server.ask("POST", "arrays", key, body).json()
    jobs = [each["id"] for each in array]

    def snapshot():
        with server.open("events", key) as socket:
            sessions = json.loads(socket.recv(PATIENCE))["sessions"]
        return {each["id"]: each["env"] for each in sessions if each["id"] in jobs}

    assert snapshot() == dict.fromkeys(jobs, large["env"])
    before = memory_of(server)
    with ExitStack() as held:
        for _ in range(6):
            line, status = begun(server, "events", key, UPGRADE)
            held.enter_context(closing(line))
            assert status == 101
        assert len(snapshot()) == len(jobs)  # The others have had their turns by now.
        assert memory_of(server) - before < 6 * 8 * MiB
    server.ask("POST", f"arrays/{array[0]['array']['id']}/stop", key).raise_for_status()
