"""Compile `callbacks.c`. The package's build runs this file too, so it imports only the standard library."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

SOURCE = Path(__file__).with_name("callbacks.c")
MACHINES = ("x86_64", "aarch64")
_OLDEST_GLIBC = "2.17"
_TIMEOUT_S = 120


class CompileError(Exception):
    """The message is the cause."""


def library_name(machine: str) -> str:
    """It changes with the source, so that a checkout never loads the library of another commit."""
    return f"callbacks-{machine}-{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]}.so"


def compiler_for(machine: str) -> list[str]:
    """The `ziglang` package's, which builds for any machine, or else the system's."""
    if (spec := importlib.util.find_spec("ziglang")) and spec.origin:
        return [str(Path(spec.origin).with_name("zig")), "cc", f"--target={machine}-linux-gnu.{_OLDEST_GLIBC}"]
    if machine == platform.machine() and (system_compiler := shutil.which("cc")):
        return [system_compiler]
    raise CompileError("there is no C compiler")


def compile_into(folder: Path, machine: str) -> Path:
    """Several ranks may do this at once: the library appears whole."""
    library = folder / library_name(machine)
    compiler = compiler_for(machine)
    try:
        with (
            tempfile.TemporaryDirectory(prefix=".building-", dir=folder) as staging,
            tempfile.TemporaryDirectory(prefix="flagprof-") as cache,
        ):
            staged = Path(staging, library.name)
            subprocess.run(
                [*compiler, "-std=c11", "-O2", "-s", "-shared", "-fPIC", "-o", str(staged), str(SOURCE)],
                env=os.environ | {"ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_TIMEOUT_S,
                check=True,
            )
            staged.replace(library)
    except subprocess.CalledProcessError as error:
        raise CompileError(f"{compiler[0]} failed: {error.stderr.strip()}") from error
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CompileError(str(error)) from error
    return library
