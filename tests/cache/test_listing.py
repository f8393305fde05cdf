"""Which version a folder is taken to have."""

import time
from contextlib import closing

import pytest

from aliquot.control.cache import listing
from aliquot.storage.posix import PosixTree
from aliquot.storage.urls import remote_tree


@pytest.fixture
def versions_of_a_new_file(monkeypatch):
    """Lists it twice, as if its store had only whole seconds and this one had not passed."""
    monkeypatch.setattr(listing, "_SECOND", 1)
    monkeypatch.setattr(listing, "_UNSETTLED", time.time_ns())

    def versions(tree):
        with tree.draft("file") as draft:
            draft.write(b"new")
            draft.commit()
        return {listing._list("data", "", lambda: None, tree).version.id for _ in range(2)}

    return versions


def test_a_file_that_could_change_within_its_second_is_not_trusted(
    versions_of_a_new_file, tmp_path
):
    assert len(versions_of_a_new_file(PosixTree(tmp_path))) == 2


@pytest.mark.full
def test_a_new_object_is_trusted_by_its_tag(versions_of_a_new_file, minio):
    with closing(remote_tree(minio.new_url(), minio.options)) as tree:
        assert len(versions_of_a_new_file(tree)) == 1
