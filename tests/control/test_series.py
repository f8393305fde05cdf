import time
from contextlib import closing
from dataclasses import replace

import pytest

import aliquot
from aliquot.control.series import views
from aliquot.control.series.advice import advise
from aliquot.control.series.track import MOST_POINTS, Track
from aliquot.db.database import Database
from aliquot.db.series_store import Figures, MemberKey, SeriesRecord, SeriesStore, Slot
from aliquot.db.store import Store
from aliquot.model.quantities import GiB
from aliquot.model.resources import Resources
from aliquot.model.states import State
from tests.support.records import queued, ran
from tests.support.site import pid_of, until_file
from tests.support.waiting import eventually

HOUR = 3600
LARGE = Resources(gpu=1000, cpu=4000, memory=16 * GiB)


def steady(figures, seconds=600, start=0):
    return SeriesRecord(start, 10, [figures] * (seconds // 10), figures, start + seconds)


@pytest.fixture
def store(tmp_path):
    with closing(Database(tmp_path / "state.db")) as database:
        yield Store(database)


def test_a_long_track_stays_small_and_keeps_its_means_peaks_and_gaps():
    track = Track(0)
    for second in [*range(0, 4096, 2), *range(8192, 12_288, 2)]:
        track.add(Figures(cpu=second % 4, memory=9 if second == 100 else 1), second, second + 2)
        if second == 2000:
            track = Track.resumed(track.record())
    series = track.record()
    assert (series.step, len(series.means) <= MOST_POINTS) == (128, True)
    assert [point.cpu for point in series.means] == pytest.approx(
        [1] * 32 + [None] * 32 + [1] * 32, abs=0.1
    )
    assert series.peaks == Figures(cpu=2, memory=9)


@pytest.mark.parametrize(
    ("used", "options"),
    [
        (Figures(0.5, GiB, 0.2, 5 * GiB), {"gpu": "0.25", "cpu": "1", "memory": "2GiB"}),
        (Figures(3, 9 * GiB, 0.9, 5 * GiB), None),  # It needs the device's compute.
        (Figures(3, 9 * GiB, 0.1, 20 * GiB), None),
        (Figures(3, 9 * GiB, 0, 0), {"gpu": "0"}),
        (Figures(3, GiB // 4, None, None), {"memory": "512MiB"}),
    ],
)
def test_advice_asks_for_less_only_of_what_was_measured_and_far_from_used(store, used, options):
    advice = advise(ran(store, queued("a"), 0, 600, LARGE), [steady(used)])
    assert (advice and advice.options) == options
    aliquot.check(["true"], **options or {})


def test_there_is_no_advice_from_too_little_evidence(store):
    record, little = ran(store, queued("a"), 0, 600, LARGE, members=2), Figures(0, GiB, 0, 0)
    assert advise(record, [steady(little), steady(Figures(0, 3 * GiB, 1, GiB))]).message == (
        "Each member used about 0 of its 4 CPUs and at most 3 GiB of its 16 GiB of memory. "
        "Next time, ask for `--cpu 1 --memory 5GiB`."
    )
    assert advise(record, [steady(little), None]) is None
    assert advise(record, [steady(little, 100)] * 2) is None
    assert advise(replace(record, state=State.FAILED), [steady(little)] * 2) is None
    running = replace(record, state=State.RUNNING, ended_at=None)
    assert advise(running, [steady(little, 500)] * 2) is None


def test_the_clusters_past_is_added_up_searched_and_pruned(new_database):
    location, hour = new_database(), int(time.time()) // HOUR * HOUR - 3 * HOUR
    with closing(Database(location)) as database:
        store, series = Store(database), SeriesStore(database)
        ran(store, queued("old"), hour - 100 * HOUR, hour - 99 * HOUR)
        ran(store, queued("100%", "bob"), hour + HOUR / 2, None)
        ran(store, queued("pair"), hour, hour + HOUR, LARGE, members=2)
        store.add(queued("waiting"))
        keys = [MemberKey(f"id{name}", 1, "m0") for name in ("old", "100%", "pair")]
        for used in (Figures(cpu=HOUR), Figures(cpu=HOUR, gpu=HOUR / 4)):
            saved = [(key, steady(used, start=n * 1000)) for n, key in enumerate(keys)]
            series.save(saved, {Slot(HOUR, hour): used})

        def point():
            points = views.cluster_series(location, 48 * HOUR).points
            return next(each for each in points if each.time.timestamp() == hour)

        granted, used = point().granted, point().used
        assert (granted.gpu, granted.cpu, granted.gpu_memory) == (2.25, 8, 90 * GiB)
        assert (used.cpu, used.gpu, used.memory) == (2, 0.25, None)
        for before, most, kept in [(700, 9, [False, True, True]), (0, 1, [False, False, True])]:
            series.prune(before, most, {HOUR: hour + 1})
            assert [series.member(key) is not None for key in keys] == kept
        assert (point().granted.gpu, point().used.cpu) == (2.25, None)

    def listed(search="", offset=0):
        found = views.timeline(location, 48 * HOUR, search, offset, 10)
        return found.total, [(s.name, s.spans[0].gpu, not s.spans[0].end) for s in found.sessions]

    assert listed() == (2, [("100%", 0.5, True), ("pair", 2, False)])
    assert listed(offset=1) == (2, [("pair", 2, False)])
    assert listed("%") == listed("BOB") == (1, [("100%", 0.5, True)])


def test_use_is_recorded_through_a_restart_and_kept_after_the_end(gpu_site):
    gpu_site.driver.set(0, busy=40)
    gpu_site.start_controller()
    job = gpu_site.hold(2048, gpu=1, memory="2GiB")
    pid_of(job)
    held = int(time.time() - job.info.created_at.timestamp()) // 2 + 1  # A point spans 2 s.

    def member():
        return gpu_site.api("GET", f"sessions/{job.id}/series")["members"][0]

    first = eventually(lambda: len(points := member()["points"]) > held + 1 and points)[held]
    assert (first["gpu"], first["gpu_memory"]) == (0.4, 2 * GiB)
    gpu_site.cli("shutdown")
    gpu_site.driver.set(0, busy=70)
    gpu_site.start_controller()
    eventually(lambda: member()["peak"]["gpu"] == 0.7)
    job.stop()
    gpu_site.cli("shutdown")
    assert "0.70 GPU, 2 GiB of GPU memory" in gpu_site.cli("show", job.id).stdout
    assert (member()["points"][held], member()["held"]["memory"]) == (first, 2 * GiB)
    points = gpu_site.api("GET", "series?period=5m")["points"]
    assert any(each["granted"]["gpu"] for each in points)


def test_of_a_simulated_node_all_is_recorded_but_the_gpus(client, shared_site, tmp_path):
    job = client.submit(until_file(tmp_path / "x"), gpu=0.5)

    def ask(path):
        return shared_site.server.http.get(f"aliquot/api/v1/{path}")

    def members():
        return ask(f"sessions/{job.id}/series").json()["members"]

    (member,) = eventually(lambda: (found := members()) and found[0]["points"] and found)
    assert (member["peak"]["gpu"], member["peak"]["gpu_memory"]) == (None, None)
    assert (member["peak"]["memory"] > 0, member["held"]["gpu"]) == (True, 0.5)
    assert "period: must be at most 90d." in ask("series?period=91d").text
    assert "has no attempt 2" in ask(f"sessions/{job.id}/series?attempt=2").text
