"""OpenSSH, and members that are processes."""

import select
import socket

import pytest

from tests.driver import Driver, uuid_of
from tests.support.ports import free_port
from tests.support.site import Site, until_file
from tests.support.ssh import OpenSsh, Reachable
from tests.support.waiting import PATIENCE, eventually, in_state, is_gone

IDLE = ["sleep", "999"]


@pytest.fixture(scope="module")
def site(tmp_path_factory, built_driver):
    site = Site(tmp_path_factory.mktemp("100% 'odd'"))  # It is quoted in the configuration.
    site.with_driver(Driver(built_driver, tmp_path_factory.mktemp("gpu") / "driver"))
    site.start_controller()
    yield site
    site.close()


@pytest.fixture(scope="module")
def host(site):
    site.cli("run", "-d", "--gpu", 0.25, "--name", "Train.py", *IDLE)
    return "Train.py.aliquot"


@pytest.fixture
def openssh(site, tmp_path):
    with OpenSsh(site, tmp_path) as openssh:
        yield openssh


class TestAProcess(Reachable):
    def test_the_share_is_enforced_whatever_the_client_sets(self, site, openssh, host):
        script = "echo $CUDA_VISIBLE_DEVICES; hold 11000"
        seen, said = openssh.run("ssh", "-oSetEnv=LD_PRELOAD=", host, script, code=2)
        assert seen.decode().splitlines() == [uuid_of(0), "error 2"]
        assert b"this session's share is 0.25 of the GPU" in said

    def test_a_port_is_forwarded_back_but_only_to_loopback(self, openssh, host):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port, ours = free_port(), server.getsockname()[1]
            strict = "ssh", "-oExitOnForwardFailure=yes", "-R"
            script = f"bash -c 'echo back > /dev/tcp/127.0.0.1/{port}'; cat"
            openssh.spawn(*strict, f"{port}:127.0.0.1:{ours}", host, script)
            server.settimeout(PATIENCE)
            with server.accept()[0] as peer:
                assert peer.recv(5) == b"back\n"
        openssh.run(*strict, f"*:{free_port()}:127.0.0.1:{ours}", host, "true", code=255)


def test_aliquot_ssh_waits_for_the_start_and_ends_with_the_session(site):
    client = site.client()
    first = client.submit(until_file(site.folder / "go"))
    session = client.submit(IDLE, members=2, after=first, workdir=site.work)
    script = "echo pid $$ $ALIQUOT_CLUSTER_HOST; exec sleep 999"
    ssh = site.spawn("aliquot", "ssh", "--member", "sub1", session.id[:6], "-T", script)
    assert "waits" in ssh.stderr.readline()
    (site.folder / "go").touch()
    _, pid, member = ssh.stdout.readline().split()
    assert member == "sub1"
    session.stop()
    assert (ssh.wait(PATIENCE) != 0, is_gone(int(pid))) == (True, True)
    assert "is cancelled, not running" in site.cli("ssh", session.id, code=1).stderr


def test_a_client_that_vanishes_leaves_neither_a_server_nor_a_shell(openssh, host):
    ssh = openssh.spawn("ssh", "-tt", host, "echo $$ $PPID; read _")
    shell, server = map(int, ssh.stdout.readline().split())
    ssh.kill()
    eventually(lambda: is_gone(shell) and is_gone(server))


def test_a_wrong_name_is_explained(site, openssh, host):
    assert "has no member 'sub1'" in site.cli("ssh", "--member", "sub1", "Train.py", code=2).stderr
    assert b"has no member 'sub1'" in openssh.run("ssh", f"sub1.{host}", code=255)[1]
    assert b"'other.py'" in openssh.run("ssh", "other.py.aliquot", code=255)[1]


def test_a_quiet_connection_keeps_a_session_from_being_idle(tmp_path):
    rule = 'idle_timeout = "4s"\nidle_reclaim = "always"\nidle_unseen_grace = "1s"'
    site = Site(tmp_path / "site").with_one_gpu(f"[pools.default]\n{rule}")
    try:
        client = site.start_controller()

        def interactive():
            body = {"kind": "interactive", "command": IDLE, "workdir": str(site.work)}
            return client.session(site.api("POST", "sessions", body)["id"])

        with OpenSsh(site, tmp_path) as openssh:
            used = interactive()
            in_state(used, "running")
            words = "-oServerAliveInterval=1", f"{used.id}.aliquot", "echo up; cat"
            ssh = openssh.spawn("ssh", *words)
            eventually(lambda: used.keep() and select.select([ssh.stdout], [], [], 0)[0])
            assert interactive().wait(PATIENCE).reason == "idle"
            assert used.state == "running"
        assert used.wait(PATIENCE).reason == "idle"
    finally:
        site.close()
