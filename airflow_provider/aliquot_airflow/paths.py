"""`vfolder://` for universal_pathlib, on which `ObjectStoragePath` builds. It needs no Airflow."""

import sys
from collections.abc import Mapping
from typing import Any

import fsspec
from upath._flavour import WrappedFileSystemFlavour
from upath.implementations.cloud import CloudPath

# A vfolder is to its paths what a bucket is to S3's. universal_pathlib has no public way to say
# so, and splits the paths of a file system that is not yet imported by guesswork.
WrappedFileSystemFlavour.protocol_config["netloc_is_anchor"].add("vfolder")
fsspec.get_filesystem_class("vfolder")


class VfolderPath(CloudPath):
    __slots__ = ()

    @classmethod
    def _fs_factory(cls, urlpath: str, protocol: str, storage_options: Mapping[str, Any]) -> Any:
        """Without a `conn_id`, Airflow opens files through its connection, and leaves us the rest.

        `exists` and `open` must not ask different controllers.
        """
        if "airflow.sdk.io" in sys.modules and not storage_options:
            from airflow.sdk.io import attach

            return attach(protocol).fs
        return super()._fs_factory(urlpath, protocol, storage_options)
