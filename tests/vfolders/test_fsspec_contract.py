"""fsspec's own tests of a file system."""

import posixpath

import pytest
from fsspec.tests import abstract

from tests.support.vfolders import new_vfolder

pytestmark = pytest.mark.parametrize(
    "place", ["local", pytest.param("s3", marks=pytest.mark.full)], indirect=True
)


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, place):
        return place.files()

    @pytest.fixture
    def fs_path(self, place):
        return new_vfolder(place.user, volume=place.volume)

    @pytest.fixture
    def fs_join(self):
        return posixpath.join


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass
