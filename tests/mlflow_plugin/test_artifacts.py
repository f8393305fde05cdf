from pathlib import Path

import pytest


@pytest.fixture
def repository_at(client, shared_site, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("ALIQUOT_URL", shared_site.server.url)
    monkeypatch.setenv("ALIQUOT_TOKEN", shared_site.server.token)
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository


def test_files_go_in_and_come_out_literally_and_stay_below_the_uri(client, repository_at, tmp_path):
    from mlflow.exceptions import MlflowException

    runs = repository_at(f"vfolder://{client.vfolders.create('runs').full_name}/1/")
    assert runs.list_artifacts() == []
    files = {"a[1].txt": "one", "a1.txt": "other", "deep/é *.txt": "two"}
    for name, text in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(text)
    (tmp_path / "in/empty").mkdir()
    runs.log_artifacts(tmp_path / "in", "model")
    runs.log_artifact(tmp_path / "in/a1.txt")

    def listed(path=None):
        return [(each.path, each.file_size) for each in runs.list_artifacts(path)]

    assert listed() == [("a1.txt", 5), ("model", None)]
    assert listed("model/deep/") == [("model/deep/é *.txt", 3)]
    assert listed("a1.txt") == listed("absent") == []
    (tmp_path / "out").mkdir()
    copy = Path(runs.download_artifacts("model", str(tmp_path / "out")))
    assert {name: (copy / name).read_text() for name in files} == files
    assert (copy / "empty").is_dir()

    for path in ("model/a[1].txt", "model/*", "model/deep"):
        runs.delete_artifacts(path)
    assert listed("model") == [("model/a1.txt", 5), ("model/empty", None)]
    for path in ("../2", "/2", "model/../../2"):
        with pytest.raises(MlflowException, match="leads out of"):
            runs.log_artifact(tmp_path / "in/a1.txt", path)
    with pytest.raises(MlflowException) as missing:
        runs.download_artifacts("absent.txt", str(tmp_path / "out"))
    assert missing.value.error_code == "RESOURCE_DOES_NOT_EXIST"
    with pytest.raises(MlflowException, match="no vfolder 'rnus'"):
        repository_at("vfolder://rnus/1").list_artifacts()
