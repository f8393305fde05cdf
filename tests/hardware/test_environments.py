import pytest

from aliquot.hardware.environments import find_environment
from aliquot.model.errors import InvalidInput


@pytest.fixture
def find(tmp_path):
    """In `ours`, for an account whose two other projects each have a conda environment `env`."""
    prefixes = [tmp_path / name for name in ("first/env", "second/env", "scratch/vision")]
    for prefix in prefixes:
        (prefix / "conda-meta").mkdir(parents=True)
    (tmp_path / ".conda").mkdir()
    (tmp_path / ".conda/environments.txt").write_text("".join(f"{each}\n" for each in prefixes))

    def find(name, **variables):
        return find_environment(name, tmp_path / "ours", {"HOME": str(tmp_path)} | variables).prefix

    return find


@pytest.mark.parametrize("name", ["env", "vision"])
def test_an_environment_in_the_working_folder_comes_before_its_namesakes(find, tmp_path, name):
    (prefix := tmp_path / "ours" / name).mkdir(parents=True)
    (prefix / "pyvenv.cfg").touch()
    assert find(name) == prefix


def test_a_folder_that_is_no_environment_hides_no_name(find, tmp_path):
    (tmp_path / "ours/vision").mkdir(parents=True)
    assert find("vision") == tmp_path / "scratch/vision"


def test_a_name_means_what_it_does_to_the_conda_in_use(find, tmp_path):
    old, new = tmp_path / "miniconda3", tmp_path / "miniforge3"
    (old / "envs/vision/conda-meta").mkdir(parents=True)
    assert find("vision") == old / "envs/vision"
    for folder in ("condabin", "conda-meta", "envs/vision/conda-meta"):
        for root in (old, new):
            (root / folder).mkdir(parents=True, exist_ok=True)
    found = [find(name, CONDA_EXE=f"{new}/bin/conda") for name in ("base", "vision")]
    assert found == [new, new / "envs/vision"]


def test_a_name_that_several_have_is_refused_with_their_folders(find, tmp_path):
    with pytest.raises(InvalidInput, match=r"'env' is the name of .*first/env and .*second/env"):
        find("env")
    assert find("../second/env") == tmp_path / "second/env"
