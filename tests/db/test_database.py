from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from aliquot.db import tables
from aliquot.db.database import Database, alembic_config, engine_for, snapshot
from aliquot.db.store import Store
from aliquot.model.errors import Unavailable


def test_the_migrations_make_exactly_the_declared_schema(new_database):
    with closing(Database(new_database())) as database, database.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        heads = ScriptDirectory.from_config(alembic_config(connection)).get_heads()
    assert heads == [tables.REVISION]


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


def test_a_damaged_database_is_refused_untouched(tmp_path):
    path = tmp_path / "a.db"
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(Unavailable, match="move it away"):
        Database(path)
    assert path.read_bytes() == b"not a database" * 100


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
    with engine_for(location := new_database()).begin() as connection:
        command.upgrade(alembic_config(connection), "0001")
        connection.execute(insert)
    with closing(Database(location)) as database:
        (record,) = Store(database).unfinished()
    assert (record.spec.resources.gpu, record.spec.layout.members, record.idle) == (250, 1, None)
