"""Nsight Systems' own `.nsys-rep`, a closed format that only nsys can export."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.model.events import Trace
from flagprof.traces.io.archives import plain_file
from flagprof.traces.io.compression import plain_name
from flagprof.traces.problems import NoDataError
from flagprof.traces.readers.nsys import database

EXPORT_TIME_LIMIT_S = 1800
_WITH_PAYLOADS = "--include-json=true"
_MAGIC = b"NVIDIA Tegra Profiler Report"


def recognises(path: Path, head: bytes) -> bool:
    is_report = head.startswith(_MAGIC) or plain_name(path.name).endswith((".nsys-rep", ".qdrep", ".qdstrm"))
    if is_report:
        plain_file(path)  # A worker would leave its own inflated copy behind, so it inherits this one.
    return is_report


def read(path: Path, nsys: str | None = None) -> Trace:
    """`nsys` is the program that exports it. By default that is the one on the PATH."""
    if not path.stat().st_size:
        raise NoDataError(f"{path} holds no data: it is empty, so nsys was killed while it saved. Record it again.")
    if plain_name(path.name).endswith(".qdstrm"):
        raise FlagprofError(
            f"{path} is a raw stream that nsys did not get to convert. Convert it with QdstrmImporter -i {path.name}, "
            "from the host folder of the same nsys release, and give the .nsys-rep."
        )
    binary = shutil.which(nsys or "nsys")
    if not binary:
        missing = f"{nsys} cannot be run" if nsys else "nsys is not on PATH"
        raise FlagprofError(f"{path} can be read only through nsys, and {missing}. {_export_by_hand(path)}")
    with tempfile.TemporaryDirectory(prefix="flagprof-nsys-") as folder:
        return database.read(_export(binary, path, Path(folder)), shown_as=path)


def _export(binary: str, path: Path, folder: Path) -> Path:
    """Have nsys write the report as a database in `folder`, and return that file."""
    # Through a link, nsys sees the suffix that it insists on, and no folder of the user's to write in.
    link = folder / ("report.qdrep" if plain_name(path.name).endswith(".qdrep") else "report.nsys-rep")
    link.symlink_to(plain_file(path))
    exported = folder / "export.sqlite"
    log = folder / "log"
    command = [binary, "export", "--type", "sqlite", "--force-overwrite", "true", "-o", str(exported)]
    try:
        status = _run([*command, _WITH_PAYLOADS, str(link)], log)
        if status:  # An older nsys does not know the option.
            status = _run([*command, str(link)], log)
    except subprocess.TimeoutExpired:
        raise FlagprofError(
            f"nsys did not export {path} within {EXPORT_TIME_LIMIT_S} s. {_export_by_hand(path)}"
        ) from None
    if status or not exported.exists():
        lines = log.read_text(errors="replace").replace(str(link), path.name).strip().splitlines()
        last_words = lines[-1][-200:] if lines else "no message"
        raise FlagprofError(
            f"nsys could not export {path} (status {status}: {last_words}). "
            f"The report is damaged, or from a newer nsys. {_export_by_hand(path)}"
        )
    return exported


def _run(command: list[str], log: Path) -> int:
    with open(log, "wb") as output:
        return subprocess.call(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, timeout=EXPORT_TIME_LIMIT_S
        )


def _export_by_hand(path: Path) -> str:
    return f"Run `nsys export --type sqlite {path.name}` where it was recorded, and give the .sqlite."
