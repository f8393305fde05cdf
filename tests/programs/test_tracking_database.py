import shutil
import sqlite3
from contextlib import closing

import pytest

from aliquot.programs.tracking_database import Database


def write(folder, *statements):
    with closing(sqlite3.connect(folder / "mlflow.db")) as connection, connection:
        return [connection.execute(each).fetchall() for each in statements][-1]


def opened(folder, version="3", upgrade=pytest.fail):
    database = Database(folder)
    database.open(version, upgrade)
    return database


@pytest.mark.parametrize("fate", ["whole", "stale", "torn", "missing"])
def test_it_opens_as_the_latest_that_is_whole(tmp_path, fate):
    database, live = opened(tmp_path), tmp_path / "mlflow.db"
    write(tmp_path, "create table runs (name)")
    database.save_if_changed()
    shutil.copy(live, tmp_path / "stale")
    write(tmp_path, "insert into runs values ('saved')")
    database.save_if_changed()
    write(tmp_path, "insert into runs values ('latest')")
    if fate == "stale":
        shutil.copy(tmp_path / "stale", live)
    elif fate == "torn":
        live.write_bytes(live.read_bytes()[:4096] + b"\xff" * 4096)
    elif fate == "missing":
        live.unlink()
    opened(tmp_path)
    names = [name for (name,) in write(tmp_path, "select * from runs")]
    assert names == ["saved", "latest"] if fate == "whole" else names == ["saved"]
    assert len(list(tmp_path.glob("damaged-*"))) == (fate in ("stale", "torn"))


def test_another_version_of_mlflow_upgrades_it_once_after_a_backup(tmp_path):
    opened(tmp_path, "3")
    write(tmp_path, "create table runs (name)")
    opened(tmp_path, "4", lambda: write(tmp_path, "alter table runs rename to trials"))
    opened(tmp_path, "4")
    with closing(sqlite3.connect(tmp_path / "before-4.db")) as backup:
        assert backup.execute("select name from sqlite_master").fetchall() == [("runs",)]
    assert write(tmp_path, "select name from sqlite_master") == [("trials",)]
