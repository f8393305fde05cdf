import pytest

from tests.support.notebook import Notebook
from tests.support.site import Site


@pytest.fixture(scope="module")
def two_boxes(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("boxes"))
    site.configure('[nodes.a]\nsimulate = "demo"\n[nodes.b]\nsimulate = "demo"\n')
    site.cli("nodes")
    yield site
    log = (site.state() / "controller.log").read_text()
    site.close()
    assert "Traceback" not in log


@pytest.fixture(scope="module")
def notebook(two_boxes):
    with Notebook(two_boxes) as notebook:
        yield notebook
