import pytest

from tests.support.cache import two_nodes
from tests.support.site import Site


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    """Two nodes, whose tests make vfolders of their own on the volume `nas`."""
    site = two_nodes(Site(tmp_path_factory.mktemp("pair")))
    yield site
    site.close()
    assert "Traceback" not in (site.state() / "controller.log").read_text()
