"""This version with what earlier ones stored, with members that they started, and their clients."""

import json
import shutil
import sqlite3
from contextlib import closing, suppress

import pytest

from aliquot.db.tables import REVISION
from tests.compatibility.releases import ARCHIVES, unpack
from tests.support.site import pid_of, until_file
from tests.support.waiting import in_state, is_gone

ALL = sorted(ARCHIVES.glob("*.tar.xz"))


@pytest.fixture(scope="module", params=ALL, ids=lambda path: path.name[:4])
def release(request, tmp_path_factory):
    return unpack(request.param, tmp_path_factory.mktemp("release") / request.param.name[:4])


def as_known(now, then):
    """`now`, less the fields that `then` does not have."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_known(now[key], value) for key, value in then.items() if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_known, now, then))
    return now


def test_the_present_schema_has_an_archive():
    assert ARCHIVES / f"{REVISION}.tar.xz" in ALL, "Run `python -m tests.compatibility.releases`."


def test_a_stored_home_opens_whole(release, site):
    shutil.copytree(release / "home", site.home, dirs_exist_ok=True)
    with (site.home / "aliquot.toml").open("a") as settings:
        settings.write('log_period = "3650d"\n')
    with closing(sqlite3.connect(site.state() / "aliquot.db")) as database, database:
        database.execute("UPDATE keys SET expires_at = NULL")  # The archive outlives its key.
    server, told = site.serve(), json.loads((release / "told.json").read_text())
    for path, then in told["answers"].items():
        now = server.ask("GET", path, told["key"]).raise_for_status().text
        with suppress(ValueError):
            now, then = json.loads(now), json.loads(then)
        assert as_known(now, then) == then, path
    ann = server.client(told["key"])
    server.client().resume("box")
    assert ann.session("waits").wait(60).logs() == "a secret\n"
    backups = [file.name for file in site.state().glob("backups/*")]
    assert backups == [f"aliquot-{release.name}.db"] * (release.name != REVISION)


def test_members_outlive_an_upgrade_and_the_older_client_goes_on_working(release, site, tmp_path):
    older = {"env": {"PYTHONPATH": str(release / "source")}}
    shown = site.run("python", "-c", "import aliquot; print(aliquot.__file__)", **older).stdout
    assert shown.startswith(str(release))

    def submit(*command):
        return site.cli("run", "-d", "--gpu", "0.5", "--", *command, **older).stdout.strip()

    site.with_one_gpu()
    ids = [submit(*until_file(tmp_path / name, then="echo bye; exit 7")) for name in "aba"]
    ending, stopped, waiting = map(site.client().session, ids)
    pid = pid_of(stopped)
    in_state(ending, "running")
    site.cli("shutdown", **older)

    site.start_controller()
    assert [each.state for each in (ending, stopped, waiting)] == ["running", "running", "queued"]
    assert site.cli("exec", stopped.id, "--", "echo", "hello", **older).stdout == "hello\n"
    assert "place 1" in site.cli("ps", **older).stdout
    assert (stopped.stop().state, is_gone(pid)) == ("cancelled", True)
    (tmp_path / "a").touch()
    for each in (ending, waiting):
        assert (each.wait(60).exit_code, each.logs().split()[2:]) == (7, ["bye"])
    assert site.cli("run", "sh", "-c", "echo new; exit 5", code=5, **older).stdout == "new\n"
