"""Which runtime and tracer torch really mapped, and whether a wheel's copy hides the system's."""

from __future__ import annotations

import filecmp
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from flagprof.enums import StrEnum

_OF_INTEREST = re.compile(
    r"lib(?:cudart|cupti|amdhip64|galaxyhip|roctracer64|rocprofiler-sdk|hsa-runtime64)(?=(?:-[0-9a-f]{8})?\.so)"
)
_INSTALLATIONS = {"ROCM_PATH": "/opt/rocm", "DTK_HOME": "/opt/dtk", "CUDA_HOME": "/usr/local/cuda"}
_SUBFOLDERS = ("lib", "lib64", "hip/lib", "roctracer/lib", "extras/CUPTI/lib64")


class Origin(StrEnum):
    SYSTEM = "system"
    PRELOADED = "preloaded"
    BUNDLED = "bundled"
    """It came in a wheel, and the system has no copy."""
    BUNDLED_SAME = "bundled, same as the system's"
    BUNDLED_SHADOWING = "bundled, shadows the system's"


@dataclass
class Library:
    name: str
    path: str
    origin: Origin
    system_path: str | None = None
    """The system's copy of a bundled library."""


def identify(mapped: Iterable[str], env: Mapping[str, str]) -> list[Library]:
    preloaded = {os.path.realpath(path) for path in re.split(r"[: ]", env.get("LD_PRELOAD", "")) if path}
    libraries = []
    for path in mapped:
        name = _OF_INTEREST.match(os.path.basename(path))
        if not name:
            continue
        if _is_bundled(path):
            libraries.append(_bundled(name.group(), path, env))
        elif path in preloaded:
            libraries.append(Library(name.group(), path, Origin.PRELOADED))
        else:
            libraries.append(Library(name.group(), path, Origin.SYSTEM))
    return libraries


def _bundled(name: str, path: str, env: Mapping[str, str]) -> Library:
    system_path = next(_system_copies(name, path, env), None)
    if system_path is None:
        return Library(name, path, Origin.BUNDLED)
    # By content: a copy that was replaced keeps its old name.
    if os.path.isfile(path) and filecmp.cmp(path, system_path, shallow=False):
        return Library(name, path, Origin.BUNDLED_SAME, system_path)
    return Library(name, path, Origin.BUNDLED_SHADOWING, system_path)


def repair(libraries: list[Library]) -> list[str]:
    """What to do about libraries that lose kernels."""
    shadowing = [library for library in libraries if library.origin is Origin.BUNDLED_SHADOWING]
    if not shadowing:
        return []
    lines = ["torch's wheel brings its own copies, which hide the system's. Replace the files, and run doctor again:"]
    for library in shadowing:
        source = shlex.quote(library.system_path or "")
        target = shlex.quote(library.path)
        lines.append(f"  cp --remove-destination --backup=numbered -L {source} {target}")
    preload = shlex.quote(":".join(library.system_path or "" for library in shadowing))
    return [
        *lines,
        "A preload is good only for one check. It leaves two copies in the process, so do not train with it:",
        f"  LD_PRELOAD={preload} flagprof doctor",
    ]


def _is_bundled(path: str) -> bool:
    return bool(re.search(r"/(?:site|dist)-packages/|/torch/lib/", path))


def _system_copies(name: str, path: str, env: Mapping[str, str]) -> Iterator[str]:
    roots = [Path(env.get(variable) or usual) for variable, usual in _INSTALLATIONS.items()]
    folders = [root / subfolder for root in roots for subfolder in _SUBFOLDERS]
    folders += [Path(folder) for folder in env.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]
    # Another major version cannot take the bundled copy's place.
    major = re.search(r"\.so(?:\.\d+)?", os.path.basename(path))
    ending = major.group() if major else ".so"
    for folder in folders:
        for candidate in sorted(folder.glob(f"{name}{ending}*")):
            if candidate.is_file() and not _is_bundled(str(candidate.resolve())):
                yield str(candidate)
