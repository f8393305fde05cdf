"""A controller that is killed, a store that is cut off, and a disk that is full."""

import errno

import pytest

from tests.support.vfolders import Shell, contents, run_in, succeeded
from tests.support.waiting import eventually
from tests.testbeds.hosts import run
from tests.testbeds.stores import Minio, volume

pytestmark = pytest.mark.full


@pytest.fixture
def store():
    with Minio() as server:
        yield server


def test_a_store_that_is_cut_off_fails_clearly_and_loses_nothing(site, store):
    site.with_one_gpu(
        "[storage]\nwrite_back_timeout = 1\nwrite_back_interval = 2\n" + volume("s3", store)
    )
    client, fs = site.start_controller(), site.files()
    client.vfolders.create("run", volume="s3")
    fs.pipe({"run/model": b"old", "run/gone": b""})
    shell = Shell(site, client, "run")
    store.crash()
    job = shell.let_end("printf new > run/model; rm run/gone")
    late = client.submit(["true"], mounts=["run"])
    with pytest.raises(OSError, match="The store cannot be reached"):
        fs.exists("run/model")
    assert (job.wait().state, job.reason, job.exit_code) == ("failed", "write-back-failed", 0)
    assert (late.wait().reason, "cannot be reached" in late.message) == ("mount-failed", True)
    assert client.vfolders.get("run").unsent == [job.id]

    site.kill_controller()
    store.start()
    client = site.start_controller()
    eventually(
        lambda: client.session(job.id).info.notes[-1:] == ["All that main1 wrote is stored now."]
    )
    assert contents(fs, "run") == {"model": b"new"}


def test_a_full_disk_keeps_the_old_contents(site, tmp_path):
    (nas := tmp_path / "nas").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=1m", "none", nas)
    try:
        site.with_one_gpu(f'[volumes.nas]\nurl = "{nas}"')
        client, fs = site.start_controller(), site.files()
        client.vfolders.create("data", volume="nas")
        fs.pipe("data/x", b"old")
        for size in (2 << 20, 20 << 20):
            with pytest.raises(OSError, match="No space left") as error:
                fs.pipe("data/x", bytes(size))
            assert error.value.errno == errno.ENOSPC
        fs.pipe("data/y", b"fits")
        assert contents(fs, "data") == {"x": b"old", "y": b"fits"}
        succeeded(run_in(client, "test $(ls -A data | wc -l) = 2", "data"))
    finally:
        site.close()
        run("umount", "--lazy", nas)
