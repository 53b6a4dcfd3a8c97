"""Put cupti's callbacks, compiled for each machine, into a wheel."""

from __future__ import annotations

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_FOLDER = "flagprof/capture/backends/cupti"


class CallbacksHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Importing it would import flagprof, whose dependencies are not installed here.
        compiling = runpy.run_path(str(Path(self.root, _FOLDER, "compiling.py")))
        self._temporary = tempfile.TemporaryDirectory()
        is_editable = version == "editable"
        folder = Path(self.root, _FOLDER) if is_editable else Path(self._temporary.name)
        for machine in compiling["MACHINES"]:
            try:
                library = compiling["compile_into"](folder, machine)
            except compiling["CompileError"] as error:  # Every other profiler works without them.
                self.app.display_warning(f"cupti's callbacks for {machine} are left to be built on first use: {error}")
                continue
            if not is_editable:
                build_data["force_include"][str(library)] = f"{_FOLDER}/{library.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._temporary.cleanup()
