import time
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from aliquot.control.accounting import report
from aliquot.db.database import Database
from aliquot.db.ledger import Measured, add_measurements
from aliquot.db.store import Store
from aliquot.model.config import Prices
from aliquot.model.quantities import GiB
from aliquot.model.resources import Resources
from tests.support.records import queued, ran
from tests.support.site import pid_of, until_file
from tests.support.waiting import eventually, in_state

NEW_YEAR, HOUR = datetime(2025, 1, 1, tzinfo=UTC).timestamp(), 3600
PRICES = Prices(gpu=Decimal(2), cpu=Decimal("0.1"), memory_gib=Decimal("0.01"), currency="EUR")


def test_grants_are_split_at_the_month_and_priced_as_they_were(new_database):
    location, size = new_database(), Resources(gpu=500, cpu=2000, memory=4 * GiB)
    with closing(Database(location)) as database:
        store = Store(database)
        ran(
            store, queued("a"), NEW_YEAR - HOUR, NEW_YEAR + 3 * HOUR, size, members=2, prices=PRICES
        )
        dearer = PRICES.model_copy(update={"gpu": Decimal(10)})
        ran(store, queued("b", "bob"), NEW_YEAR, NEW_YEAR + 2 * HOUR, prices=dearer)
        ran(store, queued("c", "bob"), NEW_YEAR, NEW_YEAR + HOUR, simulated=True)
        add_measurements(database, {("ida", "2025-01"): Measured(2 * HOUR, HOUR / 2, 7.2e6)})

    def figures(since=None, until=None, by=("month", "user"), is_wanted=bool):
        return [
            (r.month, r.user, r.sessions, r.gpu_hours, r.gpu_hours_used, r.energy_kwh, r.cost)
            for r in report(location, since, until, by, is_wanted)
        ]

    assert figures() == [
        ("2024-12", "alice", 1, 1, None, None, 2.48),
        ("2025-01", "alice", 1, 3, 0.5, 2, 7.44),
        ("2025-01", "bob", 1, 1, None, None, 10),
        ("2025-01", "bob", 1, 0.5, None, None, None),
    ]
    assert figures("2024-12", "2024-12") == figures()[:1]
    assert figures("2025-01", by=())[0] == (None, None, 2, 4, 0.5, 2, 17.44)
    assert figures("2025-02") == figures(is_wanted=lambda whose: False) == []


def test_real_use_and_energy_are_measured_and_survive_a_restart(gpu_site):
    gpu_site.driver.set(0, busy=40, milliwatts=300_000)
    client = gpu_site.start_controller()
    job = gpu_site.hold(1024, gpu=0.5)
    pid_of(job)
    enough = 2 + time.time() - job.info.created_at.timestamp()  # To outweigh its idle start.
    eventually(lambda: (rows := client.usage()) and rows[0].gpu_hours_measured > enough / HOUR)
    job.stop()
    gpu_site.cli("shutdown")
    (row,) = gpu_site.start_controller().usage()
    held = (job.info.ended_at - job.info.started_at).total_seconds() / HOUR
    assert row.gpu_hours == pytest.approx(held / 2, rel=0.02)
    # It kept a whole GPU 40% busy on half a share, and was alone in drawing 300 W.
    hours = 2 * row.gpu_hours_measured
    assert 0 < hours <= held
    assert 0.5 * 0.4 * hours < row.gpu_hours_used <= 1.01 * 0.4 * hours
    assert row.energy_kwh == pytest.approx(0.3 * hours, rel=0.02)


def test_metrics_show_what_is_held_and_measured(gpu_site, tmp_path):
    gpu_site.driver.set(0, busy=40)
    server = gpu_site.serve()
    jobs = [server.client().submit(until_file(tmp_path / "x"), gpu=0.75) for _ in range(2)]
    in_state(jobs[0], "running")
    server.ask("GET", "info", "aq_wrong")
    reply = server.http.get(
        "aliquot/api/v1/metrics", headers={"Authorization": f"Bearer {server.token}"}
    )
    found = {
        (sample.name, sample.labels.get("state")): sample.value
        for family in text_string_to_metric_families(reply.text)
        for sample in family.samples
    }
    assert found["aliquot_sessions", "running"] == found["aliquot_sessions", "queued"] == 1
    assert found["aliquot_gpu_granted_ratio", None] == found["aliquot_held_gpus", None] == 0.75
    assert found["aliquot_gpu_utilisation_ratio", None] == 0.4
    assert found["aliquot_logins_refused_total", None] >= 1
    assert ("aliquot_gpu_power_watts", None) not in found
