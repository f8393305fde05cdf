"""The real controller under a virtual clock. `python -m tests.faults SEED SEED` repeats a seed."""

import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from aliquot.control import lifecycle, views
from aliquot.control.authentication import Authentication
from aliquot.control.runner import Runner
from aliquot.control.session_files import SessionFiles
from aliquot.control.team import account_name
from aliquot.db.database import Database
from aliquot.model.resources import Grant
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


def _without_limits(member, view=views._member_view):
    return view(replace(member, limits={}))


def _always_the_owner(authentication, _name, principal_of=Authentication.principal_of):
    return principal_of(authentication, account_name())


@pytest.mark.parametrize(
    ("owner", "name", "defect", "complaint"),
    [
        (Database, "flush", _nothing, "rule [24]|started twice|No session has"),
        (Runner, "_stop_in_time", _release_at_once, "rule 2"),
        (SessionFiles, "keep_outputs", _nothing, "was thrown away"),
        (Grant, "cpu", property(lambda _grant: 0), "rule 6"),
        (views, "_member_view", _without_limits, "rule 7"),
        (Authentication, "principal_of", _always_the_owner, "rule 9"),
    ],
)
def test_a_defect_is_found(tell, monkeypatch, owner, name, defect, complaint):
    monkeypatch.setattr(owner, name, defect)
    with pytest.raises(Exception, match=complaint):
        list(map(tell, range(50)))
