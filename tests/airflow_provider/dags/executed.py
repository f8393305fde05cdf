"""Tasks for the executor. They run where Aliquot is not installed, too."""

import importlib.util
import os
import time
from datetime import timedelta

from airflow.sdk import Variable, dag, task
from settings import GATE, IN_DOCKER, ROUTE


def surroundings():
    print("Hello from the task")
    return {
        "session": os.environ["ALIQUOT_SESSION_ID"],
        "file": __file__,
        "has_aliquot": importlib.util.find_spec("aliquot") is not None,
        "variables": [f"{name}={text}" for name, text in os.environ.items() if "AIRFLOW" in name],
        "answer": Variable.get("answer"),
    }


def fail():
    raise ValueError(f"No good: {os.environ['WORD']}")


def endure():
    print("Enduring")
    while not os.path.exists(GATE):
        time.sleep(0.5)


@dag(default_args={"executor": "AliquotExecutor", "retry_delay": timedelta(0)})
def executed():
    def add(name, function=surroundings, retries=0, **config):
        task(function, task_id=name, retries=retries, executor_config=config)()

    add("passing", gpu=0.25, priority=1)
    add("failing", fail, project="narrow", cpu=1, secrets={"WORD": "opensesame"})
    add("on_docker", **IN_DOCKER | {"env": IN_DOCKER["env"] | ROUTE})
    add("no_route", **IN_DOCKER)
    add("no_airflow", retries=1, image=IN_DOCKER["image"])
    add("too_large", retries=1, gpu=64)
    add("waiting", gpu=1)
    add("withdrawn", gpu=1)
    add("enduring", endure)


executed()
