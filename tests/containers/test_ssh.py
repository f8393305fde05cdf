"""OpenSSH, and containers on other hosts whose image has no SSH server."""

import sys
from pathlib import Path

import pytest

from tests.support.ssh import OpenSsh, Reachable
from tests.support.waiting import eventually, in_state

pytestmark = pytest.mark.full

IDLE = ["sleep", "999"]


@pytest.fixture(scope="module")
def gang(cluster, dockers, tmp_path_factory):
    (image,) = {each.load_programs("ssh", "rsync") for each in dockers}
    options = {"image": image, "env": {"PATH": f"/bin:{Path(sys.executable).parent}"}}
    options |= {"workdir": tmp_path_factory.mktemp("work"), "secrets": {"WORD": "hush"}}
    session = cluster.client().submit(IDLE, nodes=2, **options)
    in_state(session, "running")
    yield session
    session.stop()
    eventually(lambda: not [found for each in dockers for found in each.leftovers()])


@pytest.fixture
def host(gang):
    return f"{gang.id}.aliquot"


@pytest.fixture
def openssh(cluster, tmp_path):
    with OpenSsh(cluster, tmp_path) as openssh:
        yield openssh


class TestAContainer(Reachable):
    def test_members_reach_each_other_with_no_question_asked(self, openssh, host):
        there = "echo $ALIQUOT_CLUSTER_HOST $WORD; ssh main1 hostname; exit 4"
        said = openssh.run("ssh", host, f"ssh sub1 '{there}'", code=4)
        assert said == (b"sub1 hush\nmain1\n", b"")

    def test_that_takes_the_sessions_key(self, openssh, host):
        without = "ssh -oPubkeyAuthentication=no sub1 true"
        assert b"Permission denied" in openssh.run("ssh", host, without, code=255)[1]

    def test_their_server_comes_back_if_it_is_killed(self, openssh, host):
        script = "ssh sub1 'kill -9 $PPID; sleep 999'; echo $?; ssh sub1 hostname"
        assert openssh.run("ssh", host, script)[0] == b"255\nsub1\n"
