"""Handwritten digits: prepare on CPUs, sweep on quarter GPUs, train on two nodes, evaluate.

    airflow dags test digits
    airflow dags test digits --conf '{"experiment": "digits"}'   # After `aliquot mlflow start`.

Its sessions need PyTorch and scikit-learn. The data is scikit-learn's copy of the UCI set
"Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, CC BY 4.0).
"""

import os
from contextlib import suppress
from pathlib import Path

from airflow.sdk import Asset, ObjectStoragePath, Param, dag, task

import aliquot
from aliquot_airflow.hooks import AliquotHook
from aliquot_airflow.operators import AliquotOperator

MODEL = Asset("vfolder://digits-models/model.pt")
IMAGE = "{{ params.image }}"


def mounted(path):
    """A helper goes along with the functions that use it."""
    return Path(os.environ["ALIQUOT_VFOLDERS"], path)


@dag(
    max_active_runs=1,
    params={
        "image": Param(None, type=["null", "string"], description="For nodes with Docker"),
        "experiment": Param(None, type=["null", "string"], description="MLflow's, for the sweep"),
    },
)
def digits():
    @task
    def make_vfolders():
        for name in ("digits-data", "digits-models"):
            with suppress(aliquot.Conflict):  # It is there already.
                AliquotHook().get_conn().vfolders.create(name)

    @task.aliquot(cpu=2, image=IMAGE, mounts=["digits-data"])
    def prepare():
        import numpy
        from sklearn.datasets import load_digits

        images, labels = load_digits(return_X_y=True)
        order = numpy.random.default_rng(0).permutation(len(labels))
        parts = numpy.split(order, [1200, 1500])
        for name, rows in zip(("train", "validation", "test"), parts, strict=True):
            pixels = (images[rows] / 16).astype("float32")
            numpy.savez(mounted(f"digits-data/{name}.npz"), images=pixels, labels=labels[rows])
        return [0.001, 0.3]

    @task.aliquot(
        gpu=0.25, image=IMAGE, mounts=["digits-data:ro"], mlflow="{{ params.experiment }}"
    )
    def sweep(rate):
        import training  # It is beside this file, whose folder goes along.

        accuracy = training.accuracy(training.fit(rate, 8), "validation")
        if "MLFLOW_RUN_ID" in os.environ:
            import mlflow

            mlflow.log_param("rate", rate)
            mlflow.log_metric("accuracy", accuracy)
        return {"rate": rate, "accuracy": accuracy}

    @task
    def best(trials):
        return max(trials, key=lambda trial: trial["accuracy"])["rate"]

    rates = prepare()
    make_vfolders() >> rates

    train = AliquotOperator(
        task_id="train",
        command=["python", "training.py", best(sweep.expand(rate=rates))],
        nodes=2,
        gpu=1,
        image=IMAGE,
        mounts=["digits-data:ro", "digits-models"],
        deferrable=True,
    )

    @task.aliquot(
        gpu=0.25, image=IMAGE, mounts=["digits-data:ro", "digits-models:ro"], outlets=[MODEL]
    )
    def evaluate():
        import torch
        import training

        model = training.network()
        model.load_state_dict(torch.load(mounted("digits-models/model.pt")))
        return training.accuracy(model, "test")

    train >> evaluate()


@dag(schedule=[MODEL])
def digits_release():
    """Starts whenever `digits` has evaluated a new model."""

    @task
    def keep_a_copy(run_id):
        model = ObjectStoragePath(MODEL.uri)
        model.copy(model.parent / "releases" / f"{run_id}.pt")

    keep_a_copy()


digits()
digits_release()
