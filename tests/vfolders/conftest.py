from contextlib import contextmanager

import pytest

from tests.support.site import Site
from tests.support.vfolders import IN_MEMORY
from tests.testbeds.stores import volume


@contextmanager
def _served(folder, more):
    never = '[storage]\nwrite_back_interval = "1d"\n'  # One could come between a test's steps.
    site = Site(folder).with_one_gpu(f"{never}[team]\ntrust_everyone = true\n{more}")
    site.server = site.serve()
    site.user, site.fs = site.server.client(), site.server.files()
    try:
        yield site
    finally:
        site.close()
    assert "Traceback" not in site.server.log.read_text()


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    """Its volumes are `local` and `far`. Tests make vfolders of their own there."""
    with _served(tmp_path_factory.mktemp("plain"), IN_MEMORY) as site:
        yield site


@pytest.fixture(scope="session")
def stored(tmp_path_factory, minio, sftp):
    more = volume("s3", minio) + volume("sftp", sftp)
    with _served(tmp_path_factory.mktemp("stored"), more) as site:
        yield site


@pytest.fixture
def place(request):
    """The site that has the volume which is the test's parameter."""
    site = request.getfixturevalue("plain" if request.param in ("local", "far") else "stored")
    site.volume = request.param
    return site
