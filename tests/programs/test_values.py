"""Pickles, and a notebook's parameters."""

import json
import pickle

import pytest

from aliquot.programs import parameters, pickling
from tests.support.notebook import notebook_of


def test_code_from_another_python_is_refused_and_data_is_not(monkeypatch):
    code, data = pickling.dumps({"f": lambda: 1}), pickling.dumps({"f": len, "n": 1})
    monkeypatch.setattr(pickling, "_VERSION", bytes([3, 9]))
    assert pickling.loads(data) == {"f": len, "n": 1}
    with pytest.raises(pickle.UnpicklingError, match=r"cannot run in 3\.9"):
        pickling.loads(code)


@pytest.mark.full
def test_a_tensor_from_a_gpu_arrives_on_the_cpu(monkeypatch):
    import torch

    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _storage: "cuda:97")
        data = pickling.dumps(torch.arange(3))
    with pytest.raises(RuntimeError, match="CUDA device"):
        pickle.loads(data[2:])
    assert pickling.loads(data).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("true", True),
        ("None", None),
        ("a b", "a b"),
        ("", ""),
        ("os.sep", "os.sep"),
        ("NaN", "NaN"),
    ],
)
def test_a_value_is_a_literal_or_else_a_string(text, value):
    assert eval(parameters.as_code(text)) == value


@pytest.mark.parametrize(
    ("sources", "place"),
    [
        (["import os", "%time 1\nlr = 1", "print(lr)"], 2),
        (["import os", "print(lr)"], 0),
        (["files = !ls\nlen?\nif True:\n    lr = 1", "!echo {lr}"], 1),
        (["def f(): return lr", "%%time\nlr = 1", "lr *= 2"], 2),
    ],
)
def test_without_a_tag_values_follow_the_defaults(sources, place):
    notebook = json.loads(notebook_of(*sources))
    for value in "23":
        parameters.inject(notebook, {"lr": value})
    assert len(notebook["cells"]) == len(sources) + 1
    assert notebook["cells"][place]["source"] == "# Parameters\nlr = 2\nlr = 3"
