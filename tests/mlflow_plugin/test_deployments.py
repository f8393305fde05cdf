"""A real model, through MLflow's own commands and client."""

import json

import mlflow
import numpy
import pytest
from mlflow.deployments import get_deploy_client
from mlflow.exceptions import MlflowException

from tests.support.waiting import eventually, kill_descendants
from tests.web.test_services import under_load

MODEL = """
import mlflow

class Times(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        return model_input * {}

mlflow.models.set_model(Times())
"""


def saved(folder, factor):
    (script := folder / f"times{factor}.py").write_text(MODEL.format(factor))
    mlflow.pyfunc.save_model(folder / f"m{factor}", python_model=str(script), pip_requirements=[])
    return str(folder / f"m{factor}")


@pytest.mark.timeout(600)
def test_a_model_answers_while_a_replica_is_killed_and_while_it_is_updated(site, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(site.work)
    client = site.with_one_gpu().start_controller()
    options = "-C", "gpu=0.25", "-C", "replicas=2"
    create = "deployments", "create", "-t", "aliquot", "--name", "times"
    site.run("mlflow", *create, "-m", saved(site.work, 2), *options)
    deployments = get_deploy_client("aliquot")
    (shown,) = deployments.list_deployments()
    assert (shown["name"], shown["state"], shown["ready"]) == ("times", "ready", 2)
    victim, other = client.sessions()
    assert other.info.members[0].gpus[0].share == 0.25

    def predict():
        return deployments.predict("times", {"inputs": [1, 2]})["predictions"]

    assert deployments.predict("times", numpy.array([4]))["predictions"] == [8]
    with under_load(predict, callers=1) as answers:
        eventually(lambda: answers)
        (status,) = site.state().glob(f"process/members/{victim.id}*/status.json")
        kill_descendants(json.loads(status.read_text())["pid"])
        assert victim.wait().state == "failed"
        config = {"replicas": 1}
        deployments.update_deployment("times", saved(site.work, 3), config=config)
        eventually(lambda: answers[-1] == [3, 6])
    assert set(map(tuple, answers)) == {(2, 4), (3, 6)}

    with pytest.raises(MlflowException, match="not a model"):
        deployments.update_deployment("times", str(site.home / "machine.json"))
    for name in ("times", "too-large"):
        with pytest.raises(MlflowException):
            deployments.create_deployment(name, str(site.work / "m2"), config={"gpu": 9})
    kept = site.files().ls("mlflow-deployments", detail=False)
    assert kept == ["mlflow-deployments/times"]
    for _ in range(2):
        deployments.delete_deployment("times")
    assert (client.sessions(), site.files().ls("mlflow-deployments")) == ([], [])


@pytest.mark.parametrize("key", ["name", "command", "labels"])
def test_a_wrong_option_is_refused_before_the_model_is_copied(site, key):
    with pytest.raises(MlflowException, match=f"config: .*{key}"):
        get_deploy_client("aliquot").create_deployment("times", "absent", config={key: "word"})
    assert not site.is_served()
