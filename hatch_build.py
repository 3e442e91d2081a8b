"""Adds the CPU kernels to a wheel or an editable install. Without a compiler the package is built without them."""

from __future__ import annotations

import runpy
import shutil
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        native = runpy.run_path(str(Path(self.root, "native", "build.py")))
        self._folder = tempfile.mkdtemp()
        in_place = version == "editable"
        library = native["LIBRARY"] if in_place else Path(self._folder, native["LIBRARY"].name)
        try:
            native["build_library"](library)
        except native["BuildError"] as error:
            self.app.display_warning(f"vlmcli is built without its CPU kernels, and will be slower: {error}")
            return
        if not in_place:
            build_data["force_include"][str(library)] = f"vlmcli/kernels/{library.name}"
            # The library is loaded with ctypes, so it suits every Python.
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._folder)
