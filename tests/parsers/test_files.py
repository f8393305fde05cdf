"""A file that someone has edited gives a value or a refusal, and nothing else."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from aliquot.cli.session_file import read_session_file
from aliquot.client.login import login_file, saved_login
from aliquot.client.notebooks import NotebookJob
from aliquot.client.options import session_request
from aliquot.engines.kubernetes.template import read_template
from aliquot.hardware.simulated import simulate
from aliquot.model.config import load_config
from aliquot.model.text import decode_text
from aliquot.simulation.files import read_jobs, read_nodes
from tests.support.inputs import altered, damaged, many, parsed, saved
from tests.support.site import ONE_GPU

DEEP, HUGE = "[" * 5000, "9" * 5000
BILLIONS = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(20)
)
"""Of values, in twenty lines."""
YAML = *"[]{}:?&*!|>#%,", "- ", "&a ", "*a", "<<: ", "!!int ", "---\n", "2001-13-45", "\\U99999999"
JSON = *"[]{}:,", "null", "\\ud800"

SESSION = """
command: [python, "train.py"]
gpu: 0.25
mounts: [data:ro]
env: {EPOCHS: 10}
start-at: "22:00"
roles:
  worker: {count: 2, memory: 4GiB}
"""
CONFIGURATION = """
images = [{ image = "python:3", title = "Python" }]
[pools.default]
idle_timeout = "2h"
prices = { gpu = 1.5 }
[nodes.gpu2]
engine = "docker"
address = "ssh://alice@gpu2"
cache = [{ tier = "memory", capacity = "1GiB" }]
[volumes.lake]
url = "s3://data/vfolders"
options = { anon = true }
[apps.templates.a]
command = ["serve", "{port}"]
"""
POD = """
metadata: {labels: {team: "ml"}}
spec:
  tolerations: [{key: gpu}]
  containers:
    - name: member
      resources: {limits: {rdma/hca: 1}}
"""
NOTEBOOK = {
    "nbformat": 4,
    "nbformat_minor": 5,
    "metadata": {"kernelspec": {"name": "python3"}},
    "cells": [{"cell_type": "code", "source": ["rate = 1"], "metadata": {"tags": ["parameters"]}}],
}
NODES = "name,cpu,memory,gpus,gpu_model\na,32,256GiB,4,A100\nb,8,16 GB,0,\n"
JOBS = (
    "name;cpu;memory;gpu;submit;duration;nodes;priority\n"
    'a;1,5;4GiB;1/4;0;2h30m;1;0\n"b";2;1.000 MB;25%;1:00:00;;2;-1\n'
)
CELLS = *",;\t.:%/e", '""', "1,500", "1.000,5", "h", "sep=;\n", "\r"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers") / "file"


def as_json(sound):
    return damaged(json.dumps(sound), *JSON) | altered(sound, "aliquot-").map(json.dumps)


def submitted(file):
    options = read_session_file(file)
    return session_request(options.pop("command", None), options)


def test_the_samples_are_sound(file):
    assert submitted(saved(file, SESSION)).gpu == "0.25"
    assert "gpu2" in load_config(saved(file, CONFIGURATION)).nodes
    assert read_template(saved(file, POD))["spec"]
    assert len(read_nodes(saved(file, NODES), print)) == len(read_jobs(saved(file, JOBS), print))
    assert NotebookJob(saved(file, json.dumps(NOTEBOOK)), {"rate": 2}, None, {}, {}).command


@many
@given(st.sampled_from([b"", b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf"]), st.binary(max_size=12))
def test_any_bytes_as_text(file, mark, data):
    assert "\r" not in (parsed(decode_text, mark + data, file) or "")


@many
@given(damaged(SESSION, *YAML))
@example("- " * 5000)
@example("env: &a [*a]")
@example('name: "\\U99999999"')
@example(BILLIONS)
@example(f"{BILLIONS}? *a20\n: x")
def test_a_session_file(file, text):
    request = parsed(submitted, saved(file, text))
    assert request is None or request.model_dump_json()


@many
@given(damaged(CONFIGURATION, *"[]{}=.,#", "true", "1979-05-27", "inf"))
@example(f"images = {DEEP}")
@example(f"images = {HUGE}")
@example("[volumes.a]\nurl = 's3://a'\noptions" + ".a" * 900 + " = 1")
@example("[pools.a]\nprices = { gpu = nan }")
def test_the_configuration(file, text):
    config = parsed(load_config, saved(file, text))
    assert config is None or "default" in config.pools


@many
@given(damaged(POD, *YAML))
@example("- " * 5000)
@example("spec: &a {a: *a}")
@example("spec: {a: 2001-13-45}")
@example("spec: {a: !!bool x, b: !!timestamp x}")
@example("spec:\n" + "".join(f"  {line}\n" for line in BILLIONS.splitlines()))
def test_a_pod_template(file, text):
    template = parsed(read_template, saved(file, text))
    assert template is None or template.keys() == {"metadata", "spec"}


@many
@given(as_json(ONE_GPU))
@example(DEEP)
@example(HUGE)
def test_a_saved_machine(file, text):
    topology = parsed(simulate, "box", saved(file, text).name, file.parent)
    assert topology is None or topology.cpus


@many
@given(as_json({"url": "http://gpu1:8765/", "key": "aq_1", "ca_file": None}))
@example(DEEP)
def test_a_saved_login(text):
    login_file().parent.mkdir(exist_ok=True)
    saved(login_file(), text)
    login = parsed(saved_login)
    assert login is None or isinstance(login.url, str)


@many
@given(as_json(NOTEBOOK))
@example(DEEP)
@example(json.dumps(NOTEBOOK | {"nbformat_minor": "x"}))
@example(json.dumps(NOTEBOOK | {"nbformat_minor": float("inf")}))
@example(json.dumps(NOTEBOOK | {"metadata": {"kernelspec": {"name": 3}}}))
@example(json.dumps(NOTEBOOK).replace('"parameters"', "[]"))
def test_a_notebook(file, text):
    job = parsed(NotebookJob, saved(file, text), {"rate": 2}, None, {}, {})
    assert job is None or job.command


@many
@given(damaged(NODES, *CELLS))
def test_a_simulations_nodes(file, text):
    assert parsed(read_nodes, saved(file, text), lambda _note: None) != []


@many
@given(damaged(JOBS, *CELLS))
def test_a_simulations_jobs(file, text):
    jobs = parsed(read_jobs, saved(file, text), lambda _note: None)
    assert all(0 <= job.submit < 10**12 and job.nodes >= 1 for job in jobs or ())
