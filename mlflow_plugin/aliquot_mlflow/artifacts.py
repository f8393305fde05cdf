"""Artifacts in `vfolder://NAME/PATH`."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from mlflow.entities import FileInfo
from mlflow.exceptions import MlflowException
from mlflow.protos import databricks_pb2 as codes
from mlflow.store.artifact.artifact_repo import ArtifactRepository

_SCHEME = "vfolder://"
_PATIENCE = 60
"""A model should not be lost to a controller's restart."""


@cache
def _files_of(_process: int) -> Any:
    """MLflow makes a repository for each call, and they should share a connection."""
    import fsspec

    return fsspec.filesystem("vfolder", patience=_PATIENCE)


@contextmanager
def _explained() -> Iterator[None]:
    """A tracking server answers with the status that the code stands for."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        raise MlflowException(str(error), codes.RESOURCE_DOES_NOT_EXIST) from error
    except PermissionError as error:
        raise MlflowException(str(error), codes.PERMISSION_DENIED) from error
    except OSError as error:
        raise MlflowException(str(error)) from error


class VfolderArtifactRepository(ArtifactRepository):
    """The vfolder must exist. Inside a session that mounts it, the mount is used."""

    @property
    def _files(self) -> Any:
        return _files_of(os.getpid())

    def _path(self, *parts: str | None) -> str:
        root = self.artifact_uri.removeprefix(_SCHEME).rstrip("/")
        if not self.artifact_uri.startswith(_SCHEME) or root[:1] in ("", "/"):
            raise MlflowException.invalid_parameter_value(
                f"{self.artifact_uri!r} names no vfolder. Write it like {_SCHEME}models/mlflow."
            )
        below = posixpath.normpath(posixpath.join("", *filter(None, parts)))
        if below.partition("/")[0] in ("", ".."):
            raise MlflowException.invalid_parameter_value(
                f"The artifact path {below!r} leads out of {self.artifact_uri}."
            )
        return root if below == "." else f"{root}/{below}"

    def log_artifact(self, local_file: str, artifact_path: str | None = None) -> None:
        with _explained():
            self._files.put_file(
                local_file, self._path(artifact_path, os.path.basename(local_file))
            )

    def log_artifacts(self, local_dir: str, artifact_path: str | None = None) -> None:
        def fail(error: OSError) -> None:
            raise error

        uploads = []
        with _explained():
            for folder, _, names in os.walk(local_dir, onerror=fail, followlinks=True):
                below = posixpath.join(artifact_path or "", os.path.relpath(folder, local_dir))
                self._files.makedirs(self._path(below), exist_ok=True)
                uploads += [
                    self.thread_pool.submit(self.log_artifact, os.path.join(folder, name), below)
                    for name in names
                ]
        for upload in uploads:
            upload.result()

    def list_artifacts(self, path: str | None = None) -> list[FileInfo]:
        folder, found = self._path(path), []
        with _explained(), suppress(FileNotFoundError):
            found = self._files.ls(folder, detail=True)
        if not found:
            with _explained():  # A vfolder that is missing must not pass for a run without files.
                self._files.info(folder.partition("/")[0])
        return [
            FileInfo(
                posixpath.normpath(posixpath.join(path or "", posixpath.basename(each["name"]))),
                is_dir=each["type"] == "directory",
                file_size=each["size"] if each["type"] == "file" else None,
            )
            for each in found
            if each["name"] != folder
        ]

    def _is_directory(self, artifact_path: str) -> bool:
        with _explained():
            return bool(self._files.isdir(self._path(artifact_path)))

    def _download_file(self, remote_file_path: str, local_path: str) -> None:
        with _explained():
            self._files.get_file(self._path(remote_file_path), local_path)

    def delete_artifacts(self, artifact_path: str | None = None) -> None:
        with _explained():
            if self._files.lexists(path := self._path(artifact_path)):  # Or it could be a pattern.
                self._files.rm(path, recursive=True)
