"""Nsight Systems' own `.nsys-rep`, a closed format that only nsys can export."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.model.events import Trace
from flagprof.traces.problems import NoDataError
from flagprof.traces.readers.nsys import database

EXPORT_TIME_LIMIT_S = 1800
_MAGIC = b"NVIDIA Tegra Profiler Report"


def recognises(path: Path, head: bytes) -> bool:
    return head.startswith(_MAGIC) or path.suffix in (".nsys-rep", ".qdrep", ".qdstrm")


def read(path: Path, nsys: str | None = None) -> Trace:
    if not path.stat().st_size:
        raise NoDataError(f"{path} holds no data: it is empty, so nsys was killed while it saved. Record it again.")
    if path.suffix == ".qdstrm":
        raise FlagprofError(
            f"{path} is a raw stream that nsys did not get to convert. Convert it with QdstrmImporter -i {path.name}, "
            "from the host folder of the same nsys release, and give the .nsys-rep."
        )
    by_hand = f"Run `nsys export --type sqlite {path.name}` where it was recorded, and give the .sqlite."
    if not (binary := shutil.which(nsys or "nsys")):
        missing = f"{nsys} cannot be run" if nsys else "nsys is not on PATH"
        raise FlagprofError(f"{path} can be read only through nsys, and {missing}. {by_hand}")
    with tempfile.TemporaryDirectory(prefix="flagprof-nsys-") as folder:
        # Through a link, nsys sees the suffix that it insists on, and no folder of the user's to write in.
        report = Path(folder, "report.qdrep" if path.suffix == ".qdrep" else "report.nsys-rep")
        report.symlink_to(path.resolve())
        exported, log = Path(folder, "export.sqlite"), Path(folder, "log")
        command = [binary, "export", "--type", "sqlite", "--force-overwrite", "true", "-o", str(exported), str(report)]
        try:
            with open(log, "wb") as output:
                status = subprocess.call(
                    command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, timeout=EXPORT_TIME_LIMIT_S
                )
        except subprocess.TimeoutExpired:
            raise FlagprofError(f"nsys did not export {path} within {EXPORT_TIME_LIMIT_S} s. {by_hand}") from None
        if status or not exported.exists():
            lines = log.read_text(errors="replace").replace(str(report), path.name).strip().splitlines()
            raise FlagprofError(
                f"nsys could not export {path} (status {status}: {lines[-1][-200:] if lines else 'no message'}). "
                f"The report is damaged, or from a newer nsys. {by_hand}"
            )
        return database.read(exported, shown_as=path)
