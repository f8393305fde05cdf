"""Compiles the C libraries into the wheel."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileLibraries(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for folder in ("gpucap", "storage/native"):
            script = Path(self.root, "server_ext/aliquot", folder, "build.py")
            runpy.run_path(str(script), run_name="__main__")
