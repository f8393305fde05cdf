"""The real controller under a virtual clock. `python -m tests.faults SEED SEED` repeats a seed."""

import tempfile
from collections import Counter
from pathlib import Path

import pytest

from aliquot.control import lifecycle
from aliquot.control.runner import Runner
from aliquot.control.session_files import SessionFiles
from aliquot.db.database import Database
from tests.faults.story import Story

FAULTS = {"crash", "power cut", "kill", "partition", "full disk", "clock jump"}


@pytest.fixture(scope="module")
def tell():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield lambda seed: Story(seed, Path(folder, "home")).run()


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_every_rule_holds_after_every_step(tell, first):
    counts = Counter()
    for seed in range(first, first + 50):
        try:
            counts += tell(seed).counts
        except Exception as error:
            error.add_note(f"In the story of seed {seed}.")
            raise
    assert counts.keys() >= FAULTS | {"preempted", "stop-overdue", "stop-requested"}


def test_a_seed_always_tells_the_same_story(tell):
    first, again = tell(7), tell(7)
    assert (first.steps, first.counts) == (again.steps, again.counts)
    assert first.steps != tell(8).steps


async def _nothing(*_arguments):
    pass


async def _release_at_once(_runner, _record):
    return lifecycle.Released(None)


@pytest.mark.parametrize(
    ("owner", "name", "defect", "complaint"),
    [
        (Database, "flush", _nothing, "rule [24]|started twice|No session has"),
        (Runner, "_stop_in_time", _release_at_once, "rule 2"),
        (SessionFiles, "keep_outputs", _nothing, "was thrown away"),
    ],
)
def test_a_defect_is_found(tell, monkeypatch, owner, name, defect, complaint):
    monkeypatch.setattr(owner, name, defect)
    with pytest.raises(Exception, match=complaint):
        list(map(tell, range(50)))
