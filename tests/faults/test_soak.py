import pytest

from tests.faults.soak import Soak

pytestmark = pytest.mark.full


@pytest.mark.timeout(420)
def test_a_short_soak_loses_and_leaks_nothing(tmp_path, lab, dockers):
    with Soak(tmp_path, lab, dockers) as soak:
        counts = soak.run(100, pause=0.5)
    assert counts["succeeded (None)"] > 0 < counts["in containers"]
    assert counts.keys() >= {"killed controllers", "partitions", "full disks", "clock jumps"}
