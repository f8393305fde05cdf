"""Users' processes on the controller's machine."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import aliquot
from aliquot.client import background_loop
from aliquot.client.api import Api
from aliquot.client.connection import Connection
from aliquot.client.destination import Destination
from aliquot.client.tunnel import LocalPort
from tests.driver import Driver
from tests.engines.conformance import ECHO_SERVER
from tests.support.accounts import FIRST_UID, LAB_GID, as_account, with_people
from tests.support.site import Site, pid_of, until_file
from tests.support.waiting import eventually, in_state


def test_the_process_engine_refuses_others_work_unless_told_to_trust_them(site):
    server = site.with_one_gpu().serve()
    with server.client(site.add_user("ann")) as ann, pytest.raises(aliquot.Forbidden) as error:
        ann.submit(["true"])
    assert error.value.code == "not-isolated"
    assert all(way in error.value.message for way in ("containers", "--unix", "trust_everyone"))
    assert server.client().submit(["true"]).wait().state == "succeeded"


@pytest.mark.full
def test_a_controller_that_is_not_root_refuses_even_a_mapped_user(tmp_path):
    site = as_account(Site(tmp_path / "site").with_one_gpu(), "daemon", tmp_path)
    try:
        site.cli("user", "add", "ann", "--unix", "4321:4321")
        key = site.cli("key", "create", "--user", "ann").stdout.strip()
        variables = {"ALIQUOT_URL": f"unix://{site.state()}/controller.sock", "ALIQUOT_TOKEN": key}
        assert "cannot switch" in site.cli("run", "true", env=variables, code=1).stderr
    finally:
        site.cli("shutdown")
        site.close()


@pytest.fixture
def people(tmp_path, built_driver, monkeypatch):
    (tmp_path / "private").mkdir(0o700)
    monkeypatch.chdir(tmp_path / "private")  # They cannot enter it, and so start at home.
    site = with_people(Site(tmp_path / "site"), tmp_path, "ann", "bob")
    driver = Driver(built_driver, tmp_path / "driver")
    driver.folder.chmod(0o777)
    site.server = site.with_driver(driver).serve()
    site.ann, site.bob = (
        site.server.client(site.add_user(n, unix={"name": n})) for n in ("ann", "bob")
    )
    yield site
    for session in site.client().sessions(everyone=True):
        folder = Path(f"/run/aliquot/{session.id}-1-main1")
        session.stop()
        assert not folder.exists()
    site.close()


@pytest.mark.full
def test_a_member_is_its_owners_account_and_cannot_reach_the_controllers_or_anothers(
    people, tmp_path
):
    script = 'id -u; id -G; pwd; echo made > made; echo "$ALIQUOT_HOSTFILE" > /dev/stdout; '
    ann = people.ann.submit(
        ["sh", "-c", script + "echo pid $$; exec sleep 600"], secrets={"S": "1"}
    )
    uid, groups, home, hostfile, pid = eventually(
        lambda: "pid" in ann.logs() and ann.logs()
    ).splitlines()
    assert (uid, groups, home) == (
        str(FIRST_UID),
        f"{FIRST_UID} {LAB_GID}",
        f"{tmp_path}/homes/ann",
    )
    made, pid = Path(home, "made").stat(), pid.split()[1]
    assert (made.st_uid, made.st_mode & 0o777) == (FIRST_UID, 0o640)

    state, logs = people.state(), people.state() / f"process/logs/{ann.id}-1-main1"
    paths = [state / "aliquot.db", state / "signing-secret", next(logs.iterdir()), hostfile]
    paths += [f"{home}/made", f"/proc/{pid}/environ"]
    bob = people.bob.submit(["sh", "-c", f'cat "$@"; kill -0 {pid}', "-", *map(str, paths)]).wait()
    assert bob.logs().count("Permission denied") == len(paths)
    assert "not permitted" in bob.logs()
    for workdir in (state / "process", home):
        with pytest.raises(aliquot.InvalidInput, match="not a folder that you can enter"):
            people.bob.submit(["true"], workdir=workdir)


@pytest.mark.full
def test_an_account_cannot_pass_to_another_user_while_it_is_in_use(people):
    job = people.ann.submit(["sleep", "600"])
    assert "present account" in people.cli("user", "set", "ann", "--unix", "none", code=1).stderr
    assert "ann has that" in people.cli("user", "set", "bob", "--unix", "ann", code=2).stderr
    job.stop()
    assert people.json("user", "set", "ann", "--unix", "none")["unix"] is None


@pytest.mark.full
def test_fetching_a_file_has_only_its_owners_rights(people, tmp_path):
    script = (
        f"ln -s {people.state()}/signing-secret link; echo mine > plain; echo pid $$; sleep 600"
    )
    pid_of(job := people.ann.submit(["sh", "-c", script]))
    variables = {
        "ALIQUOT_URL": people.server.url,
        "ALIQUOT_TOKEN": people.api("POST", "keys", {"user": "ann"})["key"],
    }
    people.cli("cp", f"{job.id}:plain", ".", env=variables)
    assert (people.work / "plain").read_text() == "mine\n"
    assert (
        "Permission denied" in people.cli("cp", f"{job.id}:link", ".", env=variables, code=1).stderr
    )
    assert people.cli("exec", job.id, "--", "id", "-un", env=variables).stdout == "ann\n"


@pytest.mark.full
def test_its_share_is_capped_and_its_route_back_outlives_the_controller(people, tmp_path):
    variables = people.driver.variables()
    fits, too_large = (
        people.ann.submit(["hold", size], gpu=0.25, env=variables) for size in ("1024", "20000")
    )
    assert in_state(fits, "running").members[0].limits["gpu_memory"].enforced
    assert (pid_of(fits) > 0, too_large.wait(60).state) == (True, "failed")

    job = people.bob.submit(until_file(tmp_path / "go", then="aliquot whoami"))
    pid_of(job)
    people.server.process.kill()
    eventually(lambda: not people.is_served())
    job = people.start_controller().session(job.id)
    (tmp_path / "go").touch()
    assert "bob" in job.wait(60).logs().split()


@pytest.mark.full
def test_a_local_port_serves_only_its_own_account(site):
    server = site.with_one_gpu().serve()
    job = server.client().submit([sys.executable, "-c", ECHO_SERVER, "127.0.0.1", "0"])
    port = int(eventually(lambda: job.logs().endswith("\n") and job.logs()).split()[1])
    api = Api(Connection(Destination(server.url, server.token)))
    local = LocalPort(lambda: api.tunnel(job.id, port))
    number = background_loop.run(local.open())

    def echo_as(uid):
        with socket.socket() as stream, suppress(ConnectionError):
            os.fchown(stream.fileno(), uid, -1)
            stream.connect(("127.0.0.1", number))
            stream.sendall(b"ping")
            stream.shutdown(socket.SHUT_WR)
            return stream.recv(4)
        return b""

    assert (echo_as(FIRST_UID), echo_as(os.getuid())) == (b"", b"PING")
    background_loop.run(local.close())


@pytest.mark.full
def test_a_member_s_input_and_result_are_its_own_and_no_link_lends_it_root_s_rights(people):
    def owners():
        paths = os.environ["ALIQUOT_INPUT"], os.path.dirname(os.environ["ALIQUOT_RESULT"])
        return [(os.stat(path).st_uid, os.stat(path).st_mode & 0o077) for path in paths]

    assert people.ann.call(owners).result(60) == [(FIRST_UID, 0)] * 2
    (private := people.home / "private.json").write_text('"the controller\'s"')
    private.chmod(0o600)
    linked = people.ann.submit(["sh", "-c", 'ln -s "$0" "$ALIQUOT_RESULT"', private])
    assert linked.result(60) is None
