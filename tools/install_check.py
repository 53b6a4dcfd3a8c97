"""Install this commit as users do, with no compiler on the PATH, and check that it works outside the checkout.

python tools/install_check.py /path/to/python3.10 /path/to/python3.13
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from flagprof.version import __version__

ROOT = Path(__file__).resolve().parents[1]
TRACE = ROOT / "tests" / "data" / "eager_and_graph.json.gz"
LOAD = """
from flagprof.capture.backends.cupti import callbacks, compiling
folder = compiling.SOURCE.parent
assert "site-packages" in folder.parts, folder
assert all((folder / compiling.library_name(machine)).exists() for machine in compiling.MACHINES)
assert callbacks.load().last_id.value == 0
"""


def check(python: str, source: str, folder: Path) -> str | None:
    """What went wrong. `source` is "wheel" or "git URL"."""
    programs = folder / "path"
    programs.mkdir()
    (programs / "git").symlink_to(shutil.which("git") or "git")
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "CC")}
    env["PATH"] = str(programs)
    scripts = folder / "venv" / "bin"
    url = f"git+{ROOT.as_uri()}"
    pip = [str(scripts / "pip"), "--quiet"]
    commands = [[python, "-m", "venv", str(scripts.parent)]]
    if source == "wheel":
        commands.append([*pip, "wheel", "--no-deps", url])
        commands.append([*pip, "install", f"flagprof-{__version__}-py3-none-any.whl"])
    else:
        commands.append([*pip, "install", url])
    commands += [[str(scripts / "flagprof"), "steps", str(TRACE)], [str(scripts / "python"), "-c", LOAD]]
    for command in commands:
        result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        if result.returncode:
            return f"{' '.join(command)}\n{result.stderr[-2000:]}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pythons", nargs="+", type=os.path.abspath)
    failures = 0
    for python in parser.parse_args().pythons:
        for source in ("wheel", "git URL"):
            with tempfile.TemporaryDirectory() as folder:
                error = check(python, source, Path(folder))
            failures += bool(error)
            print("FAILED" if error else "ok    ", f"{python}, from a {source}", error or "", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
