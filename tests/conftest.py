import itertools
import signal

import pytest

pytest.register_assert_rewrite("tests.engines.conformance", "tests.support")

from tests import driver  # noqa: E402
from tests.support.site import Site  # noqa: E402
from tests.support.waiting import eventually  # noqa: E402
from tests.testbeds.docker import two_engines  # noqa: E402
from tests.testbeds.hosts import Lab  # noqa: E402
from tests.testbeds.postgres import Postgres  # noqa: E402
from tests.testbeds.stores import Minio, Sftp  # noqa: E402


@pytest.fixture(autouse=True, scope="session")
def _signals_reach_children():
    """`nohup` and a script's `&` ignore these, and every process of a test would inherit that."""
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # A handler, unlike SIG_IGN, ends at exec.


@pytest.fixture(autouse=True)
def _no_real_installation(monkeypatch, tmp_path):
    """No test may find the developer's own controller."""
    monkeypatch.setenv("ALIQUOT_HOME", str(tmp_path / "aliquot"))
    for name in ("ALIQUOT_URL", "ALIQUOT_TOKEN", "ALIQUOT_DEMO", "ALIQUOT_VFOLDERS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.close()
    for log in sorted([*tmp_path.glob("server-*.log"), *site.home.glob("*/controller.log")]):
        print(f"--- {log.name}\n{log.read_text()[-6000:]}")  # Shown if the test has failed.


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    """One controller with one simulated GPU, for tests that leave it as they found it."""
    site = Site(tmp_path_factory.mktemp("shared")).with_one_gpu()
    site.server = site.serve()
    yield site
    site.close()


@pytest.fixture
def client(shared_site):
    with shared_site.client() as client:
        yield client
        for session in reversed(client.sessions()):
            session.stop()
    assert "Traceback" not in shared_site.server.log.read_text()


@pytest.fixture(scope="session")
def built_driver(tmp_path_factory):
    return driver.build(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def gpu_site(site, built_driver):
    """This machine, with one stand-in GPU of 40 GiB."""
    return site.with_driver(driver.Driver(built_driver, site.folder / "driver"))


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def minio():
    with Minio() as server:
        yield server


@pytest.fixture(scope="session")
def sftp():
    with Sftp() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.full)])
def new_database(request, tmp_path):
    """Gives where an empty database is, of each kind in turn."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database
    numbers = itertools.count()
    return lambda: tmp_path / f"{next(numbers)}.db"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture(scope="session")
def dockers(lab):
    """The engines of the hosts `h1` and `h2`."""
    return two_engines(lab)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, lab, dockers):
    """One controller with those two as its nodes, for tests that leave it as they found it."""
    site = Site(tmp_path_factory.mktemp("cluster")).with_hosts(lab, "h1", "h2")
    site.start_controller()
    yield site
    site.close()


@pytest.fixture
def two_nodes(cluster, dockers, tmp_path):
    """That, with a working folder of the test's own. Nothing may be left on the nodes."""
    cluster.work = tmp_path / "project"
    cluster.work.mkdir()
    yield cluster
    with cluster.client() as client:
        for session in client.sessions():
            session.stop()
    log = (cluster.state() / "controller.log").read_text()
    print(log[-6000:])
    assert "Traceback" not in log
    eventually(lambda: not [found for each in dockers for found in each.leftovers()])
