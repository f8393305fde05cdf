import pytest

from tests.support.site import Site
from tests.support.waiting import eventually
from tests.testbeds.docker import SMALL_IMAGE
from tests.testbeds.hosts import Lab
from tests.testbeds.kubernetes import Kubernetes
from tests.testbeds.stores import volume


@pytest.fixture(scope="package")
def kubectl(built_driver):
    with Lab() as lab:
        yield Kubernetes(lab, built_driver)


def attached(site, kubectl, keys="", controller="", more=""):
    """Starts its controller, and waits for the nodes."""
    settings = (
        f'[controller]\nstop_grace = 1\n{controller}\n[pools.default]\nimage = "{SMALL_IMAGE}"'
    )
    site.configure(f"{settings}\n{kubectl.table(keys)}\n{more}")
    site.user = site.start_controller()
    eventually(lambda: not any(node.unreachable for node in site.user.nodes()), 120)
    return site


def tidy(site, kubectl):
    for session in site.user.sessions():
        session.stop()
    log = (site.state() / "controller.log").read_text()
    print(log[-6000:])
    assert "Traceback" not in log
    eventually(lambda: not kubectl.leftovers())


@pytest.fixture(scope="package")
def _shared(tmp_path_factory, kubectl, minio):
    site = Site(tmp_path_factory.mktemp("kubernetes"))
    yield attached(site, kubectl, "shares = true", more=volume("s3", minio))
    site.close()


@pytest.fixture
def pods(_shared, kubectl, tmp_path, monkeypatch):
    """One controller with the cluster attached, and a working folder of the test's own."""
    _shared.work = tmp_path / "project"
    _shared.work.mkdir()
    monkeypatch.chdir(_shared.work)
    yield _shared
    tidy(_shared, kubectl)
