"""Check `flagprof/model/cupti.py` and `callbacks.c` against the headers in NVIDIA's wheels, for x86-64 and aarch64.

    python tools/cupti_layouts.py [RELEASE ...]

It downloads each release with pip, and has the compiler assert each number. It needs `ziglang`, and no GPU.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from flagprof.capture.backends.cupti import compiling
from flagprof.model import cupti

RELEASES = """
    12.0.90 12.1.62 12.1.105 12.2.60 12.2.142 12.3.52 12.3.101 12.4.99 12.4.127 12.5.39 12.5.82 12.6.37 12.6.80
    12.8.57 12.8.90 12.9.19 12.9.79 13.0.48 13.0.85 13.1.75 13.1.115 13.2.23 13.2.75 13.2.86 13.3.35 13.3.75
    13.4.58 13.4.92 13.5.25 13.5.76
"""
NAMES_IN_HEADERS = {
    "kernel": ("CUpti_ActivityKernel", "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL"),
    "copy": ("CUpti_ActivityMemcpy", "CUPTI_ACTIVITY_KIND_MEMCPY"),
    "peer_copy": ("CUpti_ActivityMemcpyPtoP", "CUPTI_ACTIVITY_KIND_MEMCPY2"),
    "fill": ("CUpti_ActivityMemset", "CUPTI_ACTIVITY_KIND_MEMSET"),
}
CALLBACK_CLAIMS = [
    f"CUPTI_CB_DOMAIN_DRIVER_API == {cupti.DRIVER_API}",
    f"CUPTI_DRIVER_TRACE_CBID_cuCtxGetApiVersion == {cupti.MARKER_CALL}",
    f"CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED == {cupti.ANOTHER_SUBSCRIBER}",
    "(int)CUPTI_API_EXIT == (int)CALL_EXITS",
    "offsetof(CUpti_CallbackData, callbackSite) == offsetof(struct call, site)",
    "offsetof(CUpti_CallbackData, correlationId) == offsetof(struct call, correlation_id)",
]
EIGHT_BYTE_FIELDS = ("start", "end", "name")


def download_headers(release: str, folder: Path) -> None:
    """CUPTI's headers include those of the same CUDA."""
    major, minor, _ = release.split(".")
    profiler, *others = ("cupti-cu12", "runtime-cu12", "nvcc-cu12") if major == "12" else ("cupti", "runtime", "crt")
    wanted = [f"nvidia-cuda-{profiler}=={release}", *(f"nvidia-cuda-{name}=={major}.{minor}.*" for name in others)]
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", str(folder)]
    subprocess.run([*pip, *wanted], check=True)
    for wheel in folder.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                if member.filename.endswith(".h"):
                    member.filename = member.filename.rpartition("include/")[2]
                    archive.extract(member, folder)


def claims_about(headers: str, sizes: cupti.Sizes) -> list[str]:
    """A release writes the highest-numbered version of each structure that its headers have."""
    claims = list(CALLBACK_CLAIMS)
    for name, kind in cupti.KINDS.items():
        family, constant = NAMES_IN_HEADERS[name]
        structure = family + max(re.findall(rf"}}\s*{family}(\d+)\s*;", headers), key=int)
        claims += [f"{constant} == {kind.number}", f"sizeof({structure}) == {getattr(sizes, name)}"]
        for field, offset in kind.offsets.items():
            claims.append(f"offsetof({structure}, {field}) == {offset}")
            claims.append(f"sizeof((({structure} *)0)->{field}) == {8 if field in EIGHT_BYTE_FIELDS else 4}")
    return claims


def check(release: str, folder: Path) -> tuple[int, list[str]]:
    """The release's version, and what is wrong for it."""
    download_headers(release, folder)
    headers = "".join(path.read_text(errors="replace") for path in folder.glob("cupti*.h"))
    (version,) = map(int, re.findall(r"#define CUPTI_API_VERSION (\d+)", headers))
    sizes = cupti.sizes_in(version)
    if not sizes:
        return version, ["the table does not have it"]
    includes = [compiling.SOURCE, "cupti_activity.h", "cupti_callbacks.h", "cupti_driver_cbid.h"]
    lines = [f'#include "{name}"' for name in includes]
    lines += [f'_Static_assert({claim}, "");' for claim in claims_about(headers, sizes)]
    source = folder / "claims.c"
    source.write_text("\n".join(lines))
    errors = []
    for machine in compiling.MACHINES:
        command = [*compiling.compiler_for(machine), "-c", "-I", str(folder), "-o", f"{source}.o", str(source)]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            errors += [f"{machine}: {error}" for error in re.findall("error: (.*)", result.stderr) or [result.stderr]]
    return version, errors


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("releases", nargs="*", default=RELEASES.split(), help="versions of NVIDIA's wheels")
    failures = 0
    for release in parser.parse_args().releases:
        with tempfile.TemporaryDirectory() as folder:
            version, errors = check(release, Path(folder))
        failures += bool(errors)
        print("FAILED" if errors else "ok    ", f"{release}, version {version}", flush=True)
        for error in errors:
            print(" ", error)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
