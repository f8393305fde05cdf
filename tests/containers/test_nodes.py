"""`aliquot node add`, and what a pool or a registry can ask of a node."""

import base64
import json
import socket

import pytest

from tests.support.waiting import eventually
from tests.testbeds.docker import SMALL_IMAGE, Docker

pytestmark = pytest.mark.full

HTPASSWD = "ann:$2b$04$ais9LjoSonFkJ6Js2DaCK.eq39s0PuFUBqzoI.xSxHIeP9gnBah.S"
"""For the password `sesame`."""


def test_a_second_machine_joins_this_one_with_one_command(site, lab):
    """The first host takes this machine's name, and so is this machine to Aliquot."""
    here, second = (Docker(lab.boot(name)) for name in ("here", "second"))
    here.host.run("hostname", socket.gethostname())
    for docker in (here, second):
        docker.start().load_images(small_only=True)
    site.with_hosts(lab).variables["DOCKER_HOST"] = f"unix://{here.socket}"
    run = "run", "--nodes", 2, "--image", SMALL_IMAGE, "sh", "-c", "echo $ALIQUOT_CLUSTER_MODE"
    assert "No node of the pool runs containers" in site.cli(*run, code=2).stderr
    assert "same machine" in site.cli("node", "add", "ssh://here", code=2).stderr

    wrong = "node", "add", "ssh://second", "--shared", "/nonexistent"
    assert "cannot share /nonexistent" in site.cli(*wrong, code=2).stderr

    second.host.run("iptables", "-I", "INPUT", "-p", "udp", "--dport", 4789, "-j", "DROP")
    said = site.cli("node", "add", "ssh://second").stderr
    assert "cannot reach second at" in said
    assert "on 4789/udp, which Swarm needs" in said
    second.host.run("iptables", "-D", "INPUT", "1")
    assert "runs containers too" in site.cli("node", "add", "ssh://second").stderr

    assert "with another `shared`" in site.cli(*wrong, code=2).stderr

    assert site.cli(*run).stdout.split()[1::2] == ["multi-node"] * 2
    assert "needs an image" in site.cli("run", "--nodes", 2, "true", code=2).stderr
    assert site.cli("run", "hostname").stdout.strip() == socket.gethostname()
    site.cli("shutdown")
    both = [(True, None)] * 2
    eventually(lambda: [(n["runs_images"], n["unreachable"]) for n in site.json("nodes")] == both)

    busy = site.cli("run", "-d", "--image", SMALL_IMAGE, "--selector", "node=second", "sleep", 99)
    assert "still runs on second" in site.cli("node", "remove", "second", code=1).stderr
    site.cli("stop", busy.stdout.strip())
    site.cli("node", "remove", "second")
    assert len(site.json("nodes")) == 1
    eventually(lambda: second("ps", "-aq") == "")


def test_each_missing_prerequisite_is_named_with_its_fix(site, lab, dockers):
    site.with_hosts(lab, "h1").start_controller()
    with lab.ssh_config.open("a") as config:
        config.write(f"Host stranger\nHostName {dockers[1].host.address}\nHostKeyAlias new\n")
    for address, complaint in [
        ("h2", "must be like ssh://gpu2"),
        ("ssh://h2:2222", "Cannot reach h2 by SSH"),
        ("ssh://stranger", "The host key of stranger is not known. Run `ssh ssh://stranger` once"),
        ("ssh://no-such-user@h2", "h2 refused the login"),
        ("ssh://h2/run/absent.sock", "h2 has no Docker socket at /run/absent.sock"),
        (f"unix://{site.work}/absent.sock", "has no Docker socket"),
        (f"ssh://{dockers[0].host.address}", "the same machine as the node h1"),
    ]:
        assert complaint in site.cli("node", "add", address, code=2).stderr
    assert [(node["name"], node["unreachable"]) for node in site.json("nodes")] == [("h1", None)]


def test_a_pool_chooses_an_image_a_runtime_and_host_networking(site, lab, dockers):
    docker = dockers[0]
    pool = f'[pools.default]\nimage = "{SMALL_IMAGE}"\nruntime = "second"\nnetwork = "host"'
    site.with_hosts(lab, docker.name, more=pool)
    script = "echo $NCCL_SOCKET_IFNAME $(grep sub1 /etc/hosts); sleep 99"
    session = site.start_controller().session(
        site.cli("run", "-d", "--members", 2, "sh", "-c", script).stdout.strip()
    )
    output = eventually(lambda: session.logs(member="main1"))
    assert output.split() == ["=eth0", docker.host.address, "sub1"]
    fields = "{{.HostConfig.Runtime}} {{.HostConfig.NetworkMode}}"
    assert docker("inspect", "-f", fields, f"aliquot-{session.id}-1-sub1") == "second host"
    session.stop()


def test_a_pull_uses_the_login_shows_progress_and_names_a_missing_image(two_nodes, dockers):
    docker, name = dockers[0], "127.0.0.1:5000/team/image"
    folder = docker.host.folder
    (folder / "htpasswd").write_text(HTPASSWD)
    (folder / "registry.yml").write_text(
        f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}/registry}}}}\n"
        "http: {addr: '127.0.0.1:5000'}\n"
        f"auth: {{htpasswd: {{realm: r, path: {folder}/htpasswd}}}}"
    )
    docker.host.daemon("registry", "docker-registry", "serve", folder / "registry.yml")
    eventually(lambda: docker.host.run("ss", "-Hltn", "sport = :5000"))
    login = {"auths": {"127.0.0.1:5000": {"auth": base64.b64encode(b"ann:sesame").decode()}}}
    (folder / "config.json").write_text(json.dumps(login))
    docker("tag", SMALL_IMAGE, name)
    docker("--config", folder, "push", name)
    docker("rmi", name)

    run = "run", "--selector", "node=h1", "--image"
    assert "Run `docker login`" in two_nodes.cli(*run, name, "true", code=1).stderr
    (settings := two_nodes.folder / "user/.docker").mkdir()
    (settings / "config.json").write_text(json.dumps(login))
    assert f"Pulling {name} on h1" in two_nodes.cli(*run, name, "true").stderr
    said = two_nodes.cli(*run, f"{name}:typo", "true", code=1).stderr
    assert f"(image-missing). There is no image {name}:typo" in said
