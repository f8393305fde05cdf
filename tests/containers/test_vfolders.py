"""Vfolders on other machines."""

import hashlib
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import aliquot
from aliquot.client.home import Home
from tests.support.cache import MIB, cached, on
from tests.support.site import Site
from tests.support.vfolders import Shell, contents, new_vfolder, run_in, succeeded
from tests.support.waiting import eventually, in_state
from tests.testbeds.docker import IMAGE, SMALL_IMAGE
from tests.testbeds.stores import Minio, volume

pytestmark = pytest.mark.full

MANY = "for n in $(seq 100); do echo $n > {}/$n; done"
ALL = {str(n): b"%d\n" % n for n in range(1, 101)}


@pytest.fixture(scope="module")
def farm(tmp_path_factory, lab, dockers):
    nas = Path(tempfile.mkdtemp(dir=lab.folder))
    with Minio() as store:
        more = (
            '[controller]\nnode_grace = "12s"\nstop_grace = 1\n[storage]\nwrite_back_interval = 3\n'
            'cache = [{ tier = "memory", capacity = "1MiB" }, { tier = "ssd", path = "/absent" }, '
            '{ tier = "disk", capacity = "24MiB" }]\n'
            f'[pools.default]\nimage = "{SMALL_IMAGE}"\n'
            f'[volumes.nas]\nurl = "{nas}"\nseen_by = ["h1", "h2"]\n{volume("s3", store)}'
        )
        site = Site(tmp_path_factory.mktemp("farm")).with_hosts(lab, "h1", "h2", more=more)
        site.user, site.fs, site.store, site.nas = site.start_controller(), site.files(), store, nas
        yield site
        for session in site.user.sessions():
            session.stop()
        log = (site.state() / "controller.log").read_text()
        print(log[-6000:])
        eventually(lambda: not [found for each in dockers for found in each.leftovers()])
        site.close()
    shutil.rmtree(nas)
    assert "Traceback" not in log


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", ["local", "s3", "nas"])
def test_one_job_writes_a_checkpoint_on_one_host_and_the_next_reads_it_on_the_other(farm, kind):
    name = new_vfolder(farm.user, volume=kind)
    script = f"head -c 20000000 /dev/urandom > {name}/model.pt; md5sum {name}/model.pt"
    written = succeeded(run_in(farm.user, script, name, **on("h1")))
    script = f"md5sum {name}/model.pt; ! touch {name}/x 2>&-; ! mkdir typo 2>&-; ls; ls {name}"
    read = run_in(farm.user, script, f"{name}:ro", **on("h2"))
    assert succeeded(read) == f"{written}{name}\nmodel.pt\n"
    assert read.info.members[0].limits["read_only"].enforced


def test_a_volume_that_the_node_sees_is_bound_and_not_copied(farm):
    name = new_vfolder(farm.user, volume="nas")
    shell = Shell(farm, farm.user, f"{name}/a b")
    farm.fs.pipe({f"{name}/a b/x": b"at once", f"{name}/other": b""})
    assert shell(f"cat {name}/a?b/x; ls {name}") == "at oncea b\n"
    assert shell.session.sync().fetched == 0
    shell.session.stop()


def test_members_on_two_hosts_merge(farm):
    name = new_vfolder(farm.user, volume="s3")
    succeeded(run_in(farm.user, f"mkdir {name}/d; echo $RANK > {name}/d/$RANK", name, nodes=2))
    assert contents(farm.fs, name) == {"d/0": b"0\n", "d/1": b"1\n"}


def test_each_host_fetches_once_into_the_tier_that_fits(farm):
    name, before = new_vfolder(farm.user, volume="s3"), farm.store.objects_served()
    farm.fs.pipe({f"{name}/small/x": b"1", f"{name}/large/x": bytes(2 * MIB)})
    script, mounts = f"cat {name}/*/x | wc -c", (f"{name}/small:ro", f"{name}/large:ro")
    for _ in range(2):
        assert succeeded(run_in(farm.user, script, *mounts, nodes=2)).count(str(2 * MIB + 1)) == 2
    assert farm.store.objects_served() - before == 4
    assert {(e.node, e.path, e.tier) for e in cached(farm.user, name)} == {
        (node, *each) for node in ("h1", "h2") for each in (("small", "memory"), ("large", "disk"))
    }
    assert all("/absent" in t.problem for t in farm.user.cache.show().tiers if t.tier == "ssd")
    farm.user.cache.evict(name)


def test_a_container_reads_what_does_not_fit_lazily_also_under_a_later_controller(farm, dockers):
    name, data = new_vfolder(farm.user, volume="s3"), os.urandom(25 * MIB)
    farm.fs.pipe({f"{name}/d/large": data, f"{name}/d/small": b"1"})
    shell = Shell(farm, farm.user, f"{name}/d:ro", **on("h1"))
    assert shell(f"ls {name}/d; cat {name}/d/small; ! touch {name}/d/x 2>&-") == "large\nsmall\n1"
    farm.kill_controller()
    farm.start_controller()
    assert shell(f"md5sum < {name}/d/large") == f"{hashlib.md5(data).hexdigest()}  -\n"
    assert [each.state for each in cached(farm.user, name)] == ["lazy"]
    shell.session.stop()
    eventually(lambda: not [each for each in dockers[0].leftovers() if shell.session.id in each])


def test_each_user_works_as_themselves_and_has_their_dot_folders_at_home(farm):
    client = aliquot.Client(Home(farm.home).url, farm.add_user("ann"))
    for name, kind in ((".config", "local"), ("bound", "nas")):
        client.vfolders.create(name, volume=kind)
    succeeded(run_in(client, "id -u > ~/.config/rc; mkdir bound/d", "bound", **on("h1")))
    script = "test $(id -u) = $(cat .config/rc); echo >> .config/rc; rmdir bound/d; id -u"
    assert int(succeeded(run_in(client, script, "bound", **on("h2")))) != os.getuid()


@contextmanager
def writing_back_loses_nothing(farm):
    name = new_vfolder(farm.user, volume="s3")
    command = "sh", "-ec", f"cd $ALIQUOT_VFOLDERS; {MANY.format(name)}"
    job = farm.user.submit(command, mounts=[name])
    eventually(lambda: farm.user.vfolders.get(name).files)
    yield job
    succeeded(job)
    assert contents(farm.fs, name) == ALL


def test_a_controller_that_dies_in_the_middle_of_writing_back_loses_nothing(farm):
    with writing_back_loses_nothing(farm) as job:
        farm.kill_controller()
        farm.start_controller()
    assert job.info.notes == []


def test_a_store_that_dies_in_the_middle_of_writing_back_loses_nothing(farm):
    def it_died_before_the_last_file():
        with writing_back_loses_nothing(farm) as job:
            farm.store.crash()
            try:
                eventually(lambda: (it := job.info).phase == "writing-back" or it.state.ended)
                is_unfinished = job.state == "stopping"
            finally:
                farm.store.start()
        # A round at the interval may have met the outage too.
        assert [note for note in job.info.notes if "and is tried again" not in note] == []
        return is_unfinished

    eventually(it_died_before_the_last_file)


def test_a_lost_attempt_no_longer_writes_back_but_its_work_is_kept(farm, dockers):
    name = new_vfolder(farm.user)
    script = (
        f"cd $ALIQUOT_VFOLDERS/{name}; echo ready; "
        "until [ $ALIQUOT_ATTEMPT = 2 ] || [ -e /tmp/go ]; do sleep 0.1; done; "
        "printf $ALIQUOT_ATTEMPT > model; [ $ALIQUOT_ATTEMPT = 2 ] || sleep 600"
    )
    job = farm.user.submit(["sh", "-c", script], mounts=[name], retries=1)
    eventually(job.logs)
    docker = next(each for each in dockers if each.name == job.info.members[0].node)
    docker.host.set_connected(False)
    try:
        docker("exec", f"aliquot-{job.id}-1-main1", "touch", "/tmp/go")
        succeeded(job)
    finally:
        docker.host.set_connected(True)
    eventually(lambda: not farm.user.vfolders.get(name).unsent)
    assert contents(farm.fs, name) == {"model": b"2", f"conflict-{job.id}-1-main1/model": b"1"}
    assert "had been given up" in job.refresh().info.notes[0]


def test_a_kernel_keeps_its_unsent_writes_through_a_restart(farm):
    name = new_vfolder(farm.user)
    listen = "import json, socket, sys, time; port = json.load(open(sys.argv[1]))['shell_port']"
    listen += "; server = socket.create_server(('127.0.0.1', port)); time.sleep(600)"
    script = f'printf x >> $ALIQUOT_VFOLDERS/{name}/runs; exec python3 -c "$0" "$1"'
    request = {"kind": "kernel", "kernel": {"id": "k", "connection": {}}, "image": IMAGE}
    request |= {"command": ["sh", "-c", script, listen, "{connection_file}"], "mounts": [name]}
    kernel = farm.user.session(farm.api("POST", "sessions", request)["id"])
    in_state(kernel, "running")
    farm.api("POST", f"sessions/{kernel.id}/restart", {"run": 1})
    eventually(lambda: kernel.info.phase != "restarting")
    kernel.stop()
    assert contents(farm.fs, name) == {"runs": b"xx"}
