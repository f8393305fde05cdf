import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from aliquot.db import tables
from aliquot.db.connecting import snapshot, writing
from aliquot.db.database import Database
from aliquot.db.revisions import alembic_config, revision_of, upgrade
from aliquot.db.store import Store
from aliquot.model.errors import Unavailable
from tests.support.records import queued


def at_revision(location, revision):
    with writing(location) as connection:
        upgrade(connection, revision)
    return location


def test_a_new_database_and_a_migrated_one_have_the_declared_schema(new_database):
    for location in (new_database(), at_revision(new_database(), "0001")):
        with closing(Database(location)) as database, database.transaction() as connection:
            assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
            heads = ScriptDirectory.from_config(alembic_config(connection)).get_heads()
            assert heads == [revision_of(connection, "it")] == [tables.REVISION]
            assert connection.execute(sa.select(tables.projects)).all() == [
                ("default", {}, None, None, None)
            ]


def test_a_files_name_is_taken_literally(tmp_path):
    Database(path := tmp_path / "a b?mode=ro#%41é.db").close()
    with snapshot(path) as connection:
        assert revision_of(connection, "it") == tables.REVISION


def test_an_upgrade_backs_up_first_or_does_not_happen(new_database, tmp_path):
    def revision(location):
        with snapshot(location) as connection:
            return revision_of(connection, "it")

    location, backups = at_revision(new_database(), "0008"), tmp_path / "backups"
    backups.touch()
    with pytest.raises(Unavailable, match="could not be backed up first"):
        Database(location, backups)
    assert revision(location) == "0008"
    backups.unlink()
    Database(location, backups).close()
    assert (revision(backups / "aliquot-0008.db"), revision(location)) == ("0008", tables.REVISION)


def test_an_installation_keeps_its_id(new_database):
    def installation(location):
        with closing(Database(location)) as database:
            return Store(database).installation()

    first = new_database()
    assert installation(first) == installation(first) != installation(new_database())


def test_a_newer_database_is_refused_untouched(new_database):
    location = new_database()
    with closing(Database(location)) as database, database.transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Unavailable, match="newer Aliquot"):
        Database(location)
    with snapshot(location) as connection:
        assert connection.exec_driver_sql("SELECT * FROM alembic_version").scalar() == "9999"


@pytest.mark.full
def test_postgresql_admits_one_writer_at_a_time(postgres):
    url = postgres.new_database()
    with closing(Database(url)), pytest.raises(Unavailable, match="Another controller"):
        Database(url)
    Database(url).close()


@pytest.mark.full
def test_a_writer_that_has_lost_its_lock_never_writes_again(postgres):
    url, losses = postgres.new_database(), []
    with closing(Database(url)) as first:
        first.on_lost = lambda: losses.append(1)
        pid = first.rows(sa.select(sa.func.pg_backend_pid().label("pid")))[0]["pid"]
        with snapshot(url) as connection:
            connection.execute(sa.select(sa.func.pg_terminate_backend(pid)))
        with closing(Database(url)) as second:
            for _ in range(2):
                with pytest.raises(Unavailable):
                    Store(first).drain("box", None, 0)
            assert (Store(second).drains(), losses) == ({}, [1])


@pytest.mark.full
def test_an_error_names_the_database_and_not_its_password(postgres):
    with pytest.raises(Unavailable, match=r"database 'aliquot\d+' on 127.*authentication") as error:
        Database(postgres.new_database().replace(postgres.password, "hunter2"))
    assert "hunter2" not in error.value.message


DAMAGE = {
    "overwritten": lambda data: b"not a database" * 100,
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "with a hole": lambda data: data[:-20_000] + bytes(8192) + data[-20_000 + 8192 :],
}


def with_sessions(path):
    with closing(Database(path)) as database, database.transaction():
        for number in range(100):
            Store(database).add(queued(str(number)))
    return path


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_database_is_refused_untouched(tmp_path, damage):
    path = with_sessions(tmp_path / "a.db")
    path.write_bytes(broken := DAMAGE[damage](path.read_bytes()))
    with pytest.raises(Unavailable, match=r"is damaged: .*Move it away.*aliquot db restore"):
        Database(path)
    assert path.read_bytes() == broken


def test_a_refusal_leaves_a_killed_controllers_journal_alone(tmp_path):
    files = path, journal = tmp_path / "left.db", tmp_path / "left.db-wal"
    with closing(Database(tmp_path / "a.db")) as database:
        with database.transaction() as connection:
            connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
        before = [(tmp_path / name).read_bytes() for name in ("a.db", "a.db-wal")]
    path.write_bytes(before[0])
    journal.write_bytes(before[1])
    with pytest.raises(Unavailable, match="newer Aliquot"):
        Database(path)
    assert [each.read_bytes() for each in files] == before


@pytest.mark.parametrize("spec", ["{", "{}"])
def test_a_row_that_cannot_be_read_is_damage(tmp_path, spec):
    with closing(sqlite3.connect(path := with_sessions(tmp_path / "a.db"))) as raw, raw:
        raw.execute("UPDATE sessions SET spec = ? WHERE name = '7'", [spec])
    with closing(Database(path)) as database, pytest.raises(Unavailable, match="is damaged"):
        Store(database).unfinished()


def test_sessions_of_the_first_schema_are_kept(new_database):
    spec = {
        "kind": "batch",
        "name": "old",
        "project": "default",
        "pool": "default",
        "command": ["true"],
    }
    spec |= {
        "resources": {"gpu": 250},
        "env": {},
        "secret_names": [],
        "labels": {},
        "retries": 0,
        "notes": [],
    }
    spec |= dict.fromkeys(["environment", "workdir", "time_limit", "kernel"])
    insert = sa.text(
        "INSERT INTO sessions (id, name, owner, project, spec, state, attempt, run, created_at) "
        "VALUES ('1', 'old', 'me', 'default', :spec, 'queued', 1, 1, 0)"
    ).bindparams(sa.bindparam("spec", spec, sa.JSON))
    with writing(location := new_database()) as connection:
        upgrade(connection, "0001")
        connection.execute(insert)
    with closing(Database(location)) as database:
        (record,) = Store(database).unfinished()
    assert (record.spec.resources.gpu, record.spec.layout.members, record.idle) == (250, 1, None)
