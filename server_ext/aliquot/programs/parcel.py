"""A session's input: a zip file that Python can run, with these programs and their data."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Mapping
from importlib import resources
from typing import IO, Any

PACKAGE = "_aliquot_programs"
"""This package's name in a member, where it must not hide an installed Aliquot."""


def pack(
    target: IO[bytes], program: str, settings: Mapping[str, object], content: bytes = b""
) -> None:
    with zipfile.ZipFile(target, "w") as archive:
        archive.writestr("__main__.py", f"from {PACKAGE}.{program} import main\n\nmain()\n")
        archive.writestr("settings.json", json.dumps(settings))
        archive.writestr("content", content)
        for package, folder in ((__package__, PACKAGE), ("cloudpickle", "cloudpickle")):
            for file in resources.files(package).iterdir():
                if file.name.endswith(".py"):
                    archive.writestr(f"{folder}/{file.name}", file.read_bytes())


def path() -> str:
    return os.environ["ALIQUOT_INPUT"]


def settings() -> Any:
    with zipfile.ZipFile(path()) as archive:
        return json.loads(archive.read("settings.json"))


def content() -> bytes:
    with zipfile.ZipFile(path()) as archive:
        return archive.read("content")
