import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise

import httpx
import pytest

import aliquot
from aliquot.client.services import AsyncServices
from tests.support.programs import ECHO
from tests.support.site import PLAIN_HTTP, until_file
from tests.support.waiting import eventually

SERVER = [*ECHO, "{port}"]


@pytest.fixture
def services(team):
    yield team.ann.services
    for service in team.ann.services.list():
        team.ann.services.remove(service.id)
    eventually(lambda: not team.ann.sessions())
    assert list((team.site.state() / "service-secrets").iterdir()) == []


@contextmanager
def under_load(ask, callers=3):
    """Gives the answers so far. Any failure is raised at the end."""
    answers, done = [], threading.Event()

    def keep_asking():
        while not done.is_set():
            answers.append(ask())

    with ThreadPoolExecutor(callers) as threads:
        running = [threads.submit(keep_asking) for _ in range(callers)]
        try:
            yield answers
        finally:
            done.set()
            for each in running:
                each.result()


def echo_of(services, name="model"):
    return lambda: services.request(name, "?wait=0.05", json={}).raise_for_status().json()


def test_replicas_share_requests_and_none_is_lost_to_a_kill_an_update_or_scaling(team, services):
    options = {"gpu": 0.25, "replicas": 2, "health": "/health", "secrets": {"HIDDEN": "hush"}}
    services.create("model", [*SERVER, "one"], env={"TOLD": "a"}, **options)
    assert services.wait("model").ready == 2
    with under_load(echo_of(services)) as answers:
        eventually(lambda: len({each["pid"] for each in answers}) == 2)
        os.kill(answers[-1]["pid"], 9)
        eventually(lambda: len({each["pid"] for each in answers}) == 3)
        services.update("model", [*SERVER, "two"])
        assert services.wait("model").revision == 2
        services.scale("model", 1)
        eventually(lambda: len(team.ann.sessions()) == 1)
    assert answers[-1]["word"] == "two"
    assert answers[-1]["variables"] == {"TOLD": "a", "HIDDEN": "hush"}
    assert answers[-1]["gpu"] == team.ann.sessions()[0].info.members[0].gpus[0].uuid
    assert b"hush" not in b"".join(each.read_bytes() for each in team.site.state().glob("*.db*"))


def test_on_a_full_gpu_an_update_makes_room_one_replica_at_a_time(services):
    services.create("model", [*SERVER, "one"], gpu=0.5, replicas=2)
    services.wait("model")
    with under_load(echo_of(services)) as answers:
        services.update("model", env={"TOLD": "b"})
        assert services.wait("model", 60).ready == 2
    assert {each["word"] for each in answers} == {"one"}
    assert echo_of(services)()["variables"]["TOLD"] == "b"

    services.scale("model", 1)
    services.update("model", gpu=1)
    eventually(lambda: "only replica is not stopped" in (services.get("model").message or ""))
    assert echo_of(services)()["word"] == "one"


def test_a_streamed_answer_comes_as_it_is_made_and_outlasts_an_update(team, services, tmp_path):
    services.create("model", [*SERVER, "one"])
    pieces = services.stream(
        "model", f"drip?until={tmp_path}/go"
    )  # It waits for the first replica.
    assert next(pieces) == b"one begun\n"
    services.update("model", [*SERVER, "two"])
    old, new = services.wait("model").sessions
    assert (old.state, old.requests, new.state) == ("draining", 1, "ready")
    assert echo_of(services)()["word"] == "two"
    (tmp_path / "go").touch()
    assert b"".join(pieces) == b"done\n"
    assert team.ann.session(old.session_id).wait().reason == "stopped"


def time_of_exit(session):
    return next(each.time for each in session.history() if each.state == "stopping")


def test_an_update_that_never_gets_healthy_is_tried_with_growing_pauses_and_undone(
    team, services, tmp_path, monkeypatch
):
    async def get_and_let_it_fail(*arguments, get=AsyncServices.get):
        service = await get(*arguments)
        (tmp_path / "waiting").touch()
        return service

    services.create("model", [*SERVER, "one"])
    (first,) = services.wait("model").sessions
    command = until_file(tmp_path / "waiting", "echo no weights; exit 1")
    bad = services.update("model", command, labels={"try": "bad"})
    monkeypatch.setattr(AsyncServices, "get", get_and_let_it_fail)
    for revision in (None, bad.revision):  # While it is tried, and afterwards.
        with pytest.raises(aliquot.SessionFailed, match=r"(?s)revision 2 was undone.*no weights"):
            services.wait("model", revision=revision)
    service = services.wait("model")
    assert (service.state, service.revision, service.rolled_back_from) == ("ready", 1, 2)
    eventually(lambda: services.get("model").sessions == [first])
    tries = [each for each in team.ann.sessions(all=True) if each.info.labels]
    pauses = [b.info.created_at - time_of_exit(a) for a, b in pairwise(tries)]
    assert [pause.total_seconds() > 0.9 * 2**n for n, pause in enumerate(pauses)] == [True, True]


def test_an_unhealthy_replica_is_replaced_and_a_deadly_request_kills_only_two(team, services):
    services.create("model", SERVER, health="/health", replicas=3)
    services.wait("model")
    sick = services.request("model", "health", method="POST").headers["Aliquot-Replica"]
    ended = team.ann.session(sick).wait()
    assert (ended.reason, "/health answers 500" in ended.message) == ("unhealthy", True)
    eventually(lambda: services.get("model").ready == 3)
    before = {each.session_id for each in services.get("model").sessions}
    with pytest.raises(aliquot.Unavailable, match="broke off"):
        services.request("model", "die", method="POST")
    eventually(lambda: sum(team.ann.session(each).state == "failed" for each in before) == 2)
    assert echo_of(services)()["method"] == "POST"


def test_a_failure_that_was_made_good_is_not_held_against_later_scaling(services):
    services.create("model", SERVER)
    killed = echo_of(services)()["pid"]
    os.kill(killed, 9)
    assert echo_of(services)()["pid"] != killed
    grown = services.scale("model", 2)
    assert (grown.state, grown.message) == ("starting", None)
    services.scale("model", 0)
    eventually(lambda: not services.get("model").sessions)
    services.scale("model", 1)
    assert services.wait("model").ready == 1


def test_the_address_takes_a_key_is_private_until_shared_and_outlasts_a_restart(team, services):
    service = services.create("model", SERVER)
    url = f"{team.server.url}{service.path}v1/chat?Set-Cookie=a%3D1"

    def ask(who):
        headers = {"Authorization": f"Bearer {team.keys[who]}"} if who else {}
        added = {"Aliquot-User": "root", "X-Forwarded-Access-Token": team.keys.get(who, "")}
        return httpx.post(url, headers=headers | added, **PLAIN_HTTP)

    assert [ask(who).status_code for who in ("ann", "bob", None)] == [200, 404, 401]
    services.share("model", "lab")
    assert [ask(who).status_code for who in ("bob", "eve")] == [200, 404]
    with pytest.raises(aliquot.Forbidden):
        team.bob.services.scale("model", 0)
    reply = ask("bob")
    seen = reply.json()
    assert (seen["headers"]["Aliquot-User"], team.keys["bob"] in reply.text) == ("bob", False)
    assert ("Set-Cookie" in reply.headers, "sandbox" in str(reply.headers)) == (False, True)

    team.server.end(9)
    team.server = team.site.serve(port=httpx.URL(url).port)
    assert (ask("bob").json()["pid"], len(team.ann.sessions())) == (seen["pid"], 1)
    services.scale("model", 0)
    assert (ask("ann").status_code, "is stopped" in ask("ann").text) == (503, True)


def test_an_administrator_reaches_anothers_service_only_by_its_full_name(team, services):
    services.create("model", SERVER, replicas=0)
    administrator = team.server.client().services
    with pytest.raises(aliquot.NotFound):
        administrator.remove("model")
    administrator.remove("ann+model")
    assert services.list() == []


def test_a_replicas_redirect_stays_below_the_address(team, services):
    address = team.server.url + services.create("model", SERVER).path
    for path, location, expected in [
        ("v1/chat/", "http://localhost/v1/chat?a=/b", f"{address}v1/chat?a=/b"),
        ("", "/docs", f"{address}docs"),
        ("v1/files", "https://files.example.org/1", "https://files.example.org/1"),
    ]:
        reply = services.request("model", f"{path}?{httpx.QueryParams(Location=location)}")
        assert httpx.URL(address + path).join(reply.headers["Location"]) == expected


def test_the_command_line_goes_through_a_services_life(team, services):
    def cli(*words, **options):
        login = {"ALIQUOT_URL": team.server.url, "ALIQUOT_TOKEN": team.keys["ann"]}
        return team.site.cli("service", *words, env=login, **options)

    made = cli("create", "model", "--gpu", "0.25", "--health", "/health", "--", *SERVER).stdout
    assert f"{team.server.url}aliquot/api/v1/services/ann+model/proxy/" in made
    assert "0 of 1 ready" in cli("update", "model", "--env", "TOLD=c").stderr
    cli("call", "model", "--data", os.fsdecode(b"\xff"))
    assert '"TOLD": "c"' in cli("call", "model", "x", "--data", "{}").stdout
    assert team.ann.sessions()[-1].info.requested.gpu == 0.25
    cli("rm", "model")
    assert "failed" in cli("create", "bad", "--", "false", code=1).stderr
    assert services.get("bad").state == "failing"


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("model", {"gpu": 2}, "GPU"),
        ("a b", {}, "name: must be"),
        ("model", {"health": "ping"}, "health: "),
        ("model", {"retries": 2}, "always replaced"),
        ("model", {"mounts": ["absent"]}, "mounts: "),
        ("model", {"replica": 2}, "Did you mean 'replicas'"),
    ],
)
def test_what_could_never_serve_is_refused_at_once(services, name, options, said):
    with pytest.raises(aliquot.AliquotError, match=said):
        services.create(name, SERVER, **options)
    assert services.list() == []


@pytest.mark.parametrize(
    ("path", "headers"), [("a\nb", {}), ("\udcff", {}), ("", {"X": "a\nb"}), ("", {"X": "日"})]
)
def test_a_request_that_http_cannot_carry_is_refused(services, path, headers):
    with pytest.raises(aliquot.InvalidInput):
        services.request("model", path, headers=headers)
