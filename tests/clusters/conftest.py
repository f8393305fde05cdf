import pytest

from tests.support.clusters import attached, tidy
from tests.support.site import Site
from tests.testbeds.hosts import Lab
from tests.testbeds.kubernetes import Kubernetes
from tests.testbeds.stores import volume


@pytest.fixture(scope="package")
def kubectl(built_driver):
    with Lab() as lab:
        yield Kubernetes(lab, built_driver)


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


@pytest.fixture
def strangers_pod(kubectl):
    """Starts one in another namespace."""

    def start(name, on, requests):
        container = {"name": "c", "image": "busybox:1.37", "resources": {"limits": requests}}
        spec = {"nodeName": on, "containers": [container], "terminationGracePeriodSeconds": 1}
        kubectl.apply("v1", "Pod", name, "default", spec=spec)
        kubectl.until("wait", "-n", "default", "--for=condition=Ready", f"pod/{name}")

    yield start
    kubectl("delete", "pods", "--all", "-n", "default")
