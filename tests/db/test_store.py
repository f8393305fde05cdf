"""The stores' contract, on each kind of database."""

from contextlib import closing
from dataclasses import replace
from decimal import Decimal

import pytest
import sqlalchemy as sa

from aliquot.db import ledger, tables
from aliquot.db.connecting import snapshot
from aliquot.db.copying import copy
from aliquot.db.database import Database
from aliquot.db.records import AuditRecord, IdleWarning, KeyRecord
from aliquot.db.series_store import Figures, MemberKey, SeriesRecord, SeriesStore, Slot
from aliquot.db.store import Store
from aliquot.db.team_store import TeamStore
from aliquot.db.vfolder_store import VfolderStore
from aliquot.db.web_records import AppRecord, Records, Revision, ServiceRecord
from aliquot.model.config import NodeConfig, Prices
from aliquot.model.errors import Conflict, InvalidInput
from aliquot.model.team import Membership, Project, ProjectRole, Quota, UnixAccount, User
from aliquot.model.vfolders import Mode, Vfolder
from tests.support.records import queued, ran

ACCOUNT = UnixAccount("zoë", 2_100_000_001, 100, (7, 8), "/home/zoë")
APP = AppRecord("aq-0", "idb", "main1", "tensorboard", {"logdir": "é"}, 29000, 1, ("lab",))
SERVICE = ServiceRecord("s", "zoë", "chat", 2, Revision(2, {"gpu": "1/4"}), 1, 2, Revision(1, {}))
USER = User(
    "zoë",
    1,
    unix=ACCOUNT,
    quota=Quota(memory=2**42),
    projects={"lab": Membership(ProjectRole.ADMIN)},
)
VFOLDER = Vfolder("id", "zoë", "data", "zoë", 1, "local", quota=2**50, shares={"*": Mode.READ_ONLY})
KEY = KeyRecord("k", "zoë", "digest", None, 1_800_000_000.123456, None)


@pytest.fixture
def database(new_database):
    with closing(Database(new_database())) as database:
        yield database


def fill(database):
    VfolderStore(database).save(VFOLDER)
    store, team = Store(database), TeamStore(database)
    ran(store, queued("a", account=ACCOUNT), 10.5, 20.5, prices=Prices(gpu=Decimal("0.1")))
    running = ran(store, queued("b"), 30, None, members=2)
    store.save(running, replace(running, idle=IdleWarning(1, 2)), "found-idle", 40)
    store.add(queued("c", key="once"))
    store.drain("box", None, 1)
    store.add_node("gpu2", NodeConfig(engine="docker", address="ssh://gpu2"))
    team.save_project(Project("lab", pools=()))
    team.save_user(USER)
    team.save_key(KEY)
    team.audit(AuditRecord(1, "zoë", "account", "add_user", None, True, {"admin": None}))
    ledger.add_measurements(database, {("ida", "1970-01"): ledger.Measured(1, 2, 3)})
    used = Figures(1, 2**40, 0.5, None)
    series = MemberKey("ida", 1, "main1"), SeriesRecord(10, 5, [used], used, 20)
    SeriesStore(database).save([series], {Slot(60, 0): used})
    Records(database, tables.apps, AppRecord).save(APP)
    Records(database, tables.services, ServiceRecord).save(SERVICE)


def contents(location):
    with snapshot(location) as connection:
        return {
            name: connection.execute(sa.select(table).order_by(*table.primary_key)).all()
            for name, table in tables.metadata.tables.items()
        }


def test_a_session_reads_back_as_it_was_saved(database):
    store = Store(database)
    record = ran(store, queued("é😀", account=ACCOUNT), 1_800_000_000.123456, None, members=2)
    warned = replace(record, idle=IdleWarning(1.5, 2.5))
    store.save(record, warned, "found-idle", 3)
    assert store.unfinished() == [warned]
    assert [entry.event for entry in store.history()] == ["submitted", "started", "found-idle"]


def test_sessions_are_found_by_name_prefix_and_key_for_their_owner_only(database):
    store = Store(database)
    for name, owner in (("a%", "alice"), ("ab", "alice"), ("ac", "bob")):
        ran(store, queued(name, owner, key="same" if name != "ab" else None), 1, ord(name[1]))
    names = lambda records: [record.spec.name for record in records]  # noqa: E731
    assert names(store.with_id_prefix("ida%", None, 5)) == ["a%"]
    assert names(store.with_id_prefix("ida", "alice", 5)) == ["a%", "ab"]
    assert names(store.last_ended(None, 2)) == ["ab", "ac"]
    assert store.latest_named("ac", "alice") is None
    assert store.by_idempotency_key("bob", "same")[0].spec.name == "ac"
    assert [held.owner for held in store.grants_since(98.5)] == ["bob"]


def test_a_transaction_is_kept_whole_or_not_at_all(database):
    store = Store(database)
    with pytest.raises(sa.exc.IntegrityError), store.transaction():  # noqa: PT012
        store.add(queued("a"))
        store.add(queued("a"))
    store.add(queued("b"))
    assert [entry.session_id for entry in store.history()] == ["idb"]


def test_the_team_reads_back_and_a_removed_project_takes_its_memberships(database):
    fill(database)
    team = TeamStore(database)
    team.save_key(revoked := replace(KEY, revoked_at=5))
    assert (team.users(), team.keys()) == ([USER], [revoked])
    assert set(team.projects()) == {Project("default"), Project("lab", pools=())}
    team.remove_project("lab")
    assert team.users()[0].projects == {}


def test_a_vfolder_reads_back(database):
    fill(database)
    assert VfolderStore(database).vfolders() == [VFOLDER]


def test_apps_and_services_read_back(database):
    fill(database)
    assert Records(database, tables.apps, AppRecord).all == {APP.id: APP}
    assert Records(database, tables.services, ServiceRecord).all == {SERVICE.id: SERVICE}


def test_measurements_add_up(database):
    fill(database)
    ledger.add_measurements(database, {("ida", "1970-01"): ledger.Measured(0.5, 0.5, 0.5)})
    with snapshot(database.location) as connection:
        assert ledger.measurements(connection, "") == {("ida", "1970-01"): (1.5, 2.5, 3.5)}


def test_a_snapshot_does_not_see_later_writes_or_hold_them_up(database):
    count = sa.select(sa.func.count()).select_from(tables.sessions)
    with snapshot(database.location) as connection:
        assert connection.scalar(count) == 0
        Store(database).add(queued("a"))
        assert connection.scalar(count) == 0


def test_a_copy_has_every_row_and_counts_on_from_there(database, new_database, tmp_path):
    fill(database)
    original, backup, restored = contents(database.location), tmp_path / "backup", new_database()
    assert all(original.values())
    assert (copy(database.location, backup), copy(backup, restored)) == (3, 3)
    assert contents(backup) == contents(restored) == original
    with closing(Database(restored)) as again:
        record, entry = Store(again).add(queued("d"))
        fill_audit = AuditRecord(2, "zoë", "account", "submit", None, True, {})
        TeamStore(again).audit(fill_audit)
    assert (record.arrival, entry.id) == (4, len(original["history"]) + 1)
    with pytest.raises((Conflict, InvalidInput), match=r"not empty|exists"):
        copy(backup, restored)
