import pytest

from tests.support.airflow import Airflow


@pytest.fixture
def airflow(site):
    airflow = Airflow(site)
    yield airflow
    airflow.close()
