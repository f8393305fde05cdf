"""Several users' containers on one node."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

import aliquot
from aliquot.control.identities import UNMAPPED_IDS
from tests.support.site import Site
from tests.support.waiting import eventually, in_state
from tests.testbeds.docker import IMAGE, SMALL_IMAGE

pytestmark = pytest.mark.full

REQUEST = """
import http.client, os, socket, sys
connection = http.client.HTTPConnection("x")
connection.sock = socket.socket(socket.AF_UNIX)
connection.sock.connect(os.environ["ALIQUOT_URL"].removeprefix("unix://"))
method, path, body, token = sys.argv[1:]
headers = {"Authorization": "token " + os.environ["ALIQUOT_TOKEN"]} if token else {}
connection.request(method, "/aliquot/api/v1/" + path, body or None, headers)
print(connection.getresponse().read().decode())
"""


@pytest.fixture(scope="module")
def team(tmp_path_factory, lab, dockers):
    (nas := Path(tempfile.mkdtemp(dir=lab.folder))).chmod(0o770)
    os.chown(nas, 0, 4400)
    site = Site(tmp_path_factory.mktemp("team"))
    site.variables["PATH"] = lab.path_before(site.variables["PATH"])
    site.configure(
        f'[controller]\nstop_grace = 1\n[pools.default]\nimage = "{SMALL_IMAGE}"\n'
        '[nodes.here]\nsimulate = "demo"\n'
        f'[nodes.h1]\nengine = "docker"\naddress = "ssh://h1"\nshared = ["{nas}"]\n'
    )
    site.server, site.nas = site.serve(), nas
    site.start_controller()
    site.keys = {"ann": site.add_user("ann", unix={"uid": 4401, "gid": 4402, "groups": [4400]})}
    site.keys["bob"] = site.add_user("bob")
    site.ann, site.bob = map(site.server.client, site.keys.values())
    yield site
    for session in site.client().sessions(everyone=True):
        session.stop()
    site.close()
    print(site.server.log.read_text())
    shutil.rmtree(nas)
    eventually(lambda: not dockers[0].leftovers())


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/input").write_text("sent\n")
    monkeypatch.chdir(tmp_path / "code")


def test_containers_run_as_their_owners_so_that_a_nas_has_the_right_owner(team, tmp_path):
    script = f"id -u; cat input; echo out > output; echo made > {team.nas}/$USER"
    ann = team.ann.submit(["sh", "-c", script], image=SMALL_IMAGE).wait(120)
    bob = team.bob.submit(["sh", "-c", script]).wait(120)  # He cannot run as a process.
    assert (ann.state, ann.logs(), bob.info.image) == ("succeeded", "4401\nsent\n", SMALL_IMAGE)
    made = (team.nas / "ann").stat()
    assert (made.st_uid, made.st_gid) == (4401, 4402)
    assert (bob.logs().split()[0], "Permission denied" in bob.logs()) == (
        str(UNMAPPED_IDS + 3),
        True,
    )
    assert [path.read_text() for path in bob.download(tmp_path / "back")] == ["out\n"]


def test_links_and_lies_in_a_members_folder_lead_to_nobody_elses(team):
    victim = team.ann.submit(["sh", "-c", "echo private; exec sleep 600"], image=SMALL_IMAGE)
    eventually(victim.logs)
    in_state(victim, "running")
    script = (
        f"ln -s ../{victim.id}-1-main1/log /aliquot/theirs; mv /aliquot/log /aliquot/old; "
        "mv /aliquot/theirs /aliquot/log; ls /aliquot/log/ /state; touch done; exec sleep 600"
    )
    thief = team.bob.submit(["sh", "-c", script])
    eventually(lambda: thief.state == "running" and thief.download("back"))
    assert "private" not in thief.logs()
    assert "private" not in thief.stop().logs()
    assert victim.stop().logs() == "private\n"


def test_a_member_that_suspends_its_supervisor_is_stopped_all_the_same(team):
    job = team.bob.submit(
        [
            "sh",
            "-c",
            "until [ -e input ]; do :; done; sleep 1; kill -STOP $PPID; touch done; sleep 600",
        ]
    )
    eventually(lambda: job.state == "running" and job.download("back"))
    assert job.stop().state == "cancelled"


def test_the_route_back_is_the_members_own_and_not_the_controllers(team):
    def said(client, *request):
        return client.submit(["python3", "-c", REQUEST, *request], image=IMAGE).wait(120).logs()

    assert "unauthenticated" in said(team.bob, "GET", "info", "", "")
    assert '"user":"bob","admin":false' in said(team.bob, "GET", "info", "", "token")
    # As a process it would be the controller's account.
    escape = '{"command": ["true"], "environment": "/"}'
    assert "only containers" in said(team.server.client(), "POST", "sessions", escape, "token")


def test_others_containers_are_measured_and_adopted_by_the_next_controller(team):
    script = "until [ -e /tmp/go ]; do sleep 0.1; done; exit 5"
    job = team.ann.submit(["sh", "-c", script], image=SMALL_IMAGE)
    in_state(job, "running")
    assert eventually(lambda: [m for n in team.ann.telemetry() for m in n.members])[0].processes
    team.server.process.kill()
    eventually(lambda: not team.is_served())
    team.server = team.serve(port=int(team.server.url.split(":")[2].strip("/")))
    variables = {"ALIQUOT_URL": team.server.url, "ALIQUOT_TOKEN": team.keys["ann"]}
    team.spawn("aliquot", "exec", job.id, "--", "touch", "/tmp/go", env=variables)
    assert job.wait(60).exit_code == 5


def test_a_project_may_be_kept_to_its_images(team):
    team.cli("project", "add", "strict", "--images", f"{SMALL_IMAGE},registry.example/*")
    client = team.server.client(team.add_user("cy", projects=["strict"]))
    for image in (f"{SMALL_IMAGE}:latest", "registry.example/team/trainer:3"):
        assert client.preview(image=image).starts_now
    for image in (IMAGE, f"{SMALL_IMAGE}-evil", "registry.example.evil/x"):
        with pytest.raises(aliquot.Forbidden, match="may not use the image"):
            client.submit(["true"], image=image)


def test_nobody_is_mapped_to_a_nodes_ssh_account_or_dockers_group(site, lab, dockers):
    host = dockers[1].host
    host.run("sh", "-c", "id ops || useradd --uid 4500 --groups docker --password '*' ops")
    site.variables["PATH"] = lab.path_before(site.variables["PATH"])
    site.configure('[nodes.h2]\nengine = "docker"\naddress = "ssh://ops@h2"\n')
    site.start_controller()
    assert "logs in to h2" in site.cli("user", "add", "ann", "--unix", "4500:4500", code=2).stderr
    group = host.run("stat", "-c", "%g", "/run/docker.sock")
    assert (
        "docker" in site.cli("user", "add", "ann", "--unix", f"4501:{group}", code=2).stderr.lower()
    )
    site.cli("shutdown")
