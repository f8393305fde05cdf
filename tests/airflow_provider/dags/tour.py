"""A task for each thing that the operators and sensors do, for `airflow dags test`."""

from datetime import timedelta

from airflow.sdk import ObjectStoragePath, dag, task
from airflow.sdk.exceptions import AirflowSkipException

from aliquot_airflow.operators import AliquotNotebookOperator, AliquotOperator
from aliquot_airflow.sensors import AliquotSessionSensor, VfolderSensor

RETRYING = {"retries": 1, "retry_delay": timedelta(0)}


def sh(task_id, script, **fields):
    return AliquotOperator(task_id=task_id, command=["sh", "-c", script], **fields)


def scaled(number):
    return number * 6


@dag(params={"share": "0.25", "none": None})
def tour():
    first = sh(
        "first",
        'echo "$DAY $KEY in $PWD"; env | grep AIRFLOW; echo \'{"a": [1, 2]}\' >"$ALIQUOT_RESULT"',
        gpu="{{ params.share }}",
        image="{{ params.none }}",
        env={"DAY": "{{ ds }}"},
        secrets={"KEY": "{{ 'open' + 'sesame' }}"},
        labels={"team": "vision"},
        session_retries=2,
        grace="{{ params.none }}",
    )
    sh("gang", 'echo "I am $RANK"; echo $WORLD_SIZE >"$ALIQUOT_RESULT"', members=2, deferrable=True)
    sh("failing", "seq 100; echo broken >&2; exit 3", **RETRYING)
    sh("skipping", "exit 99", skip_on_exit_code=99)
    sh("too_large", "true", gpu=64, **RETRYING)
    sh("slow", "sleep 600", execution_timeout=timedelta(seconds=10))
    AliquotOperator.partial(task_id="mapped", gpu=0.25).expand(
        command=[["sh", "-c", f'echo {n} >"$ALIQUOT_RESULT"'] for n in (10, 20)]
    )

    offset = 100

    @task.aliquot(gpu=0.25)
    def function(number, step=offset // 100, ds=None, logical_date=None):
        import sys

        assert "airflow" not in sys.modules
        return [scaled(number) + offset + step, ds == str(logical_date.date())]

    @task.aliquot
    def total(pairs):
        return sum(number for number, _ in pairs)

    @task.aliquot
    def raising():
        return {}["missing"]

    @task.aliquot
    def declining():
        raise AirflowSkipException("Nothing to do")

    total(function.expand(number=[2]))
    raising(), declining()

    @task
    def files():
        root = ObjectStoragePath("vfolder://data/")
        (root / "in").mkdir()
        (root / "in/a.txt").write_text("one")
        (root / "in/a.txt").copy(root / "in/b.txt")
        named = ObjectStoragePath("vfolder://aliquot_default@data/in")
        return {
            "text": (named / "b.txt").read_text(),
            "listed": sorted(each.name for each in (root / "in").iterdir()),
            "found": sorted(str(each) for each in root.glob("*/a.*")),
            "there": [(root / name).exists() for name in ("in/a.txt", "in/c.txt")],
            "parent": (root / "in").parent.is_dir(),
        }

    files() >> [
        VfolderSensor(task_id="file_sensor", path="vfolder://data/in/*.txt"),
        VfolderSensor(
            task_id="file_trigger", path="vfolder://aliquot_default@data/in/a.txt", deferrable=True
        ),
    ]
    VfolderSensor(task_id="no_file", path="vfolder://dta/a", timeout=0, soft_fail=True)
    first >> AliquotSessionSensor(task_id="session_sensor", session="first")
    AliquotSessionSensor(task_id="session_trigger", session="doomed", deferrable=True, **RETRYING)

    for name, divisor in (("notebook", 2), ("failing_notebook", 0)):
        AliquotNotebookOperator(
            task_id=name,
            notebook="divide.ipynb",
            parameters={"divisor": divisor, "day": "{{ ds }}"},
            output_notebook=f"vfolder://data/reports/{name}.ipynb",
        )


tour()
