"""What `explain` finds in a simulated TP8 x PP8 job, and in what time and memory.

    python tools/explain_size.py [RANKS]

The job has 1,024 ranks unless RANKS says otherwise. It is explained when healthy, with a late rank, and with a slow
stage. Each gain stands beside the true one: the step less that of the job without the fault.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from process_cost import measure
from read_speed import apart

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import simulation

STAGES = 8
LAYERS = 8
LATE_RANK = {"sleeps": {777: 30_000}}
SLOW_STAGE = {"layers": dict.fromkeys(range(STAGES), LAYERS) | {0: LAYERS - 1, 1: LAYERS - 1, 5: LAYERS + 2}}
"""It has as many layers in all as the healthy job has."""


def simulate(folder: Path, fault: dict[str, Any], ranks: int = 1024) -> Path:
    settings = {"layers": dict.fromkeys(range(STAGES), LAYERS)} | fault
    simulation.Job(tensor=8, pipeline=STAGES, data=ranks // 64, microbatches=8, steps=3, **settings).write(folder)
    return folder


def explain(title: str, folder: Path, healthy_ns: int | None) -> int:
    """Returns the measured step."""
    command = [sys.executable, "-m", "flagprof", "explain", str(folder), "--json"]
    cost = measure([*command, "--no-cache"])
    answer = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    gains = ", ".join(f"{each['kind']} {each['gain_ns'] / 1e6:.0f} ms" for each in answer["findings"])
    truth = "" if healthy_ns is None else f"; the true gain is {(answer['wall_ns'] - healthy_ns) / 1e6:.0f} ms"
    print(
        f"{title}: {cost.wall_s:.0f} s, {cost.cpu_s:.0f} s of CPU, {cost.peak_mib:,.0f} MiB, "
        f"{len(answer['sample'] or answer['ranks'])} ranks replayed. "
        f"Of {answer['wall_ns'] / 1e6:,.0f} ms: {gains or answer['why_no_gains']}{truth}",
        flush=True,
    )
    shutil.rmtree(folder)
    return int(answer["wall_ns"])


def main() -> None:
    ranks = int(sys.argv[1]) if len(sys.argv) > 1 else 1024
    with tempfile.TemporaryDirectory() as name:
        os.environ["XDG_CACHE_HOME"] = name
        folder = Path(name, "job")
        healthy_ns = None
        for title, fault in {"Healthy": {}, "A late rank": LATE_RANK, "A slow stage": SLOW_STAGE}.items():
            apart("explain_size.simulate", folder, fault, ranks)
            wall_ns = explain(title, folder, healthy_ns)
            healthy_ns = healthy_ns or wall_ns


if __name__ == "__main__":
    main()
