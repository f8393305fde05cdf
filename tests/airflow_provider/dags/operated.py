"""Tasks for a whole deployment. `settings.py`, beside it, is written by the test."""

from datetime import timedelta

from airflow.sdk import Asset, dag, task
from settings import GATE

from aliquot_airflow.operators import AliquotOperator

RETRYING = {"retries": 1, "retry_delay": timedelta(0)}
UNTIL_GATE = [
    "sh",
    "-c",
    'echo began; echo "$WORD!"; until [ -e "$0" ]; do sleep 0.5; done; echo ended',
    GATE,
]
LATE_READER = ["sh", "-c", 'until [ -e "$0.nested" ]; do sleep 0.5; done; cat settings.py', GATE]
DATA = Asset("vfolder://data/table.csv")


@dag
def operated():
    def add(name, **fields):
        AliquotOperator(task_id=name, **{"command": UNTIL_GATE} | fields)

    add("marked", deferrable=True)
    add("timed", deferrable=True, execution_timeout=timedelta(seconds=90))
    add("followed", deferrable=True, gpu=1, outlets=[DATA])
    add("cleared", secrets={"WORD": "{{ 'open' + 'sesame' }}"})
    add("killed", **RETRYING)
    add("drained", **RETRYING)
    add("nested", command=LATE_READER, deferrable=True, executor="AliquotExecutor")
    add("held_back", command=["true"], project="narrow", cpu=1)


@dag(schedule=[Asset(DATA.name, "vfolder://data//table.csv/")])
def consumer():
    task(lambda: None, task_id="consume")()


operated(), consumer()
