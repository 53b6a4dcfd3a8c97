"""Run the reference workloads of `configs/gpt.yaml`, for the GPU checks in this folder."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

CONFIG = str(Path(__file__).resolve().parents[1] / "configs" / "gpt.yaml")
FLAGPROF = [sys.executable, "-m", "flagprof"]
_ITERATION = re.compile(r"iteration\s+(\d+)/.*elapsed time per iteration \(ms\): ([\d.]+)")


class Bench:
    def __init__(self, megatron: Path, out: Path) -> None:
        self.out = out.resolve()
        self.env = os.environ | {"MEGATRON_LM": str(megatron.resolve())}
        self.patience_s: float | None = None
        """How long a run may take before it is told to end."""
        self._failures = 0
        self.out.mkdir(parents=True, exist_ok=True)

    @classmethod
    def from_command_line(cls, parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, Bench]:
        parser.add_argument("megatron", type=Path, help="a checkout of Megatron-LM")
        parser.add_argument("--out", type=Path, help="where the runs and their logs go (default: a new folder)")
        args = parser.parse_args()
        return args, cls(args.megatron, args.out or Path(tempfile.mkdtemp(prefix="flagprof-")))

    def train(self, name: str, *overrides: str, config: str = CONFIG) -> str:
        """Train under `flagprof run`, and return the log."""
        return self.logged(name, [*FLAGPROF, "run", config, f"experiment.exp_dir={self.out / name}", *overrides], {})

    def train_without_flagprof(self, name: str, overrides: list[str], flags: list[str]) -> str:
        (node,) = self._json("run", CONFIG, "--dry-run", "--profile=false", *overrides)["nodes"]
        return self.logged(name, [*node["command"], *flags], node["env"])

    def ask(self, verb: str, *names: str) -> Any:
        return self._json(verb, *(str(self.out / name / "profile") for name in names))

    def manifest(self, name: str) -> Any:
        return json.loads(max((self.out / name / "profile").glob("*/*/manifest.json")).read_text())

    @staticmethod
    def iteration_ms(log: str) -> dict[int, float]:
        """Megatron's own time for each step, by flagprof's step number."""
        return {int(iteration) - 1: float(ms) for iteration, ms in _ITERATION.findall(log)}

    def expect(self, holds: bool, claim: str) -> None:
        self._failures += not holds
        print("ok    " if holds else "FAILED", claim, flush=True)

    def conclude(self) -> int:
        print(f"{self._failures} check(s) failed. Runs and logs are in {self.out}")
        return 1 if self._failures else 0

    def _json(self, *words: str) -> Any:
        return json.loads(subprocess.run([*FLAGPROF, *words, "--json"], env=self.env, stdout=subprocess.PIPE).stdout)

    def logged(self, name: str, command: list[str], env: dict[str, str]) -> str:
        path = self.out / f"{name}.log"
        with open(path, "wb") as log, subprocess.Popen(command, env=self.env | env, stdout=log, stderr=log) as process:
            try:
                status = process.wait(self.patience_s)
            except subprocess.TimeoutExpired:
                process.terminate()  # It passes this on to its ranks, which a kill would leave running.
                status = process.wait()
        text = path.read_text(errors="replace")
        if status:
            sys.exit(f"{text[-3000:]}\nThe run {name} failed with status {status}. Its log is {path}")
        return text


def run_checks(description: str | None, *checks: Callable[[Bench], None]) -> int:
    by_name = {check.__name__: check for check in checks}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=list(by_name))
    args, bench = Bench.from_command_line(parser)
    for check in [by_name[args.only]] if args.only else checks:
        check(bench)
    return bench.conclude()
