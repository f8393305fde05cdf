"""A whole controller on each kind of database."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from tests.support.site import Site, until_file
from tests.support.waiting import eventually, in_state


def test_killing_the_controller_loses_nothing_and_starts_nothing_twice(
    site, new_database, tmp_path
):
    site.with_one_gpu().with_database(new_database())
    starts, client = tmp_path / "starts", site.start_controller()

    def submit(number):
        command = ["sh", "-c", f"echo {number} >> {starts}; sleep 0.2"]
        return client.submit(command, gpu=0.25).id

    with ThreadPoolExecutor(2) as pool:
        submissions = [pool.submit(submit, number) for number in range(24)]
        for count in (2, 8, 14):
            eventually(lambda n=count: starts.exists() and len(starts.read_text().split()) >= n)
            site.kill_controller()
            site.start_controller()
    ended = [client.session(each.result()).wait(60) for each in submissions]
    assert {(each.state, each.info.attempt) for each in ended} == {("succeeded", 1)}
    assert sorted(map(int, starts.read_text().split())) == list(range(24))
    assert len(client.sessions(all=True)) == 24


def test_fifty_racing_submissions_never_pass_a_quota(site, new_database, tmp_path):
    site.configure(
        '[team]\ntrust_everyone = true\n[pools.b]\n[nodes.a]\nsimulate = "demo"\n'
        '[nodes.b]\nsimulate = "demo"\npool = "b"\n'
    )
    server = site.with_database(new_database()).serve()
    site.api("POST", "projects", {"name": "lab", "quota": {"gpu": 1.5, "waiting": 20}})
    keys = [site.add_user(name, projects=["lab"], quota={"gpu": 1}) for name in ("ann", "bob")]
    together = Barrier(50)

    def submit(number):
        body = {"command": until_file(tmp_path / "go"), "gpu": 0.25}
        together.wait()
        pool = "b" if number // 2 % 2 else "default"
        return server.ask("POST", "sessions", keys[number % 2], body | {"pool": pool})

    with ThreadPoolExecutor(50) as pool:
        replies = list(pool.map(submit, range(50)))
    refusals = {
        (each.status_code, each.json()["error"]["code"]) for each in replies if each.is_error
    }
    assert refusals == {(409, "quota")}
    held = site.api("GET", "projects")[1]["held"]
    assert (held["gpu"], held["waiting"], sum(each.is_success for each in replies)) == (1.5, 20, 26)

    (tmp_path / "go").touch()
    client = server.client()
    ended = [client.session(each.json()["id"]).wait(60) for each in replies if each.is_success]
    assert {each.state for each in ended} == {"succeeded"}
    # The history is in the order of the commits, so it has every state that there ever was.
    steps = sorted((e.id, e.event, each.info.owner) for each in ended for e in each.history())
    holding = {"ann": 0, "bob": 0}
    for _, event, owner in steps:
        holding[owner] += {"placed": 0.25, "released": -0.25}.get(event, 0)
        assert max(holding.values()) <= 1
        assert sum(holding.values()) <= 1.5


def test_a_backup_of_a_running_controller_restores_elsewhere(site, new_database, tmp_path):
    site.with_one_gpu().with_database(new_database())
    job = site.start_controller().submit(["true"], name="kept").wait()
    key = site.add_user("ann", quota={"gpu": 2})
    site.cli("db", "backup", backup := tmp_path / "backup")
    assert backup.stat().st_mode & 0o777 == 0o600
    assert "exists" in site.cli("db", "backup", backup, code=2).stderr
    assert "is running" in site.cli("db", "restore", backup, code=1).stderr

    other = Site(tmp_path / "other").with_one_gpu().with_database(new_database())
    try:
        (junk := tmp_path / "junk").write_text("not a database" * 100)
        assert "not a database" in other.cli("db", "restore", junk, code=1).stderr
        other.cli("db", "restore", backup)
        server = other.serve()
        assert server.client().session("kept").id == job.id
        assert server.ask("GET", "users", key).json()[0]["quota"]["gpu"] == 2
    finally:
        other.close()


@pytest.mark.full
def test_moving_to_postgresql_keeps_running_sessions(site, postgres, tmp_path):
    client = site.with_one_gpu().start_controller()
    first, second = (client.submit(until_file(tmp_path / "go"), gpu=1) for _ in range(2))
    in_state(first, "running")
    site.cli("shutdown")
    site.with_database(postgres.new_database())
    assert "aliquot db move" in site.cli("ps", code=2).stderr
    assert "with 2 sessions" in site.cli("db", "move").stderr

    site.start_controller()
    assert (first.state, second.state) == ("running", "queued")
    (tmp_path / "go").touch()
    assert [(each.wait(60).state, each.logs().count("pid")) for each in (first, second)] == [
        ("succeeded", 1)
    ] * 2
    site.cli("shutdown")
    site.with_one_gpu()
    assert "was moved to PostgreSQL" in site.cli("ps", code=2).stderr


@pytest.mark.full
def test_a_second_controller_on_the_same_database_is_refused(site, postgres, tmp_path):
    url = postgres.new_database()
    site.with_one_gpu().with_database(url).start_controller()
    other = Site(tmp_path / "other").with_one_gpu().with_database(url)
    try:
        assert "Another controller is using" in other.cli("ps", code=1).stderr
    finally:
        other.close()


@pytest.mark.full
def test_the_controller_rides_out_a_crash_of_postgresql(site, postgres, tmp_path):
    server = site.with_one_gpu().with_database(postgres.new_database()).serve()
    job = server.client().submit(until_file(tmp_path / "go", then="exit 7"), gpu=1)
    in_state(job, "running")
    postgres.crash()
    try:
        eventually(lambda: server.ask("GET", "health", None).status_code == 503)
        (tmp_path / "go").touch()
    finally:
        postgres.start()
    eventually(lambda: server.ask("GET", "health", None).status_code == 200)
    assert job.wait(60).exit_code == 7
    assert postgres.password not in server.log.read_text()
