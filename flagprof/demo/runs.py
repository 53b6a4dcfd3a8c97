"""The demo's two runs."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path

from flagprof.errors import FlagprofError, say
from flagprof.runner.job import prepare
from flagprof.runner.node import run_here

_HERE = Path(__file__).parent
_GELU_BY_RUN = {"base": "fused", "new": "by-hand"}


def train_both(directory: Path) -> list[Path]:
    """Train, and return the two run directories."""
    if not (importlib.util.find_spec("torch") and importlib.util.find_spec("megatron")):
        raise FlagprofError(
            "The demo trains, so it needs torch and megatron-core. Install flagprof with its torch extra, as in "
            "`pip install '.[torch]'`."
        )
    for name, gelu in _GELU_BY_RUN.items():
        entrypoint = str(_HERE / "train_gpt.py").replace("'", "\\'")
        settings = [f"experiment.task.entrypoint='{entrypoint}'", f"train.model.gelu={gelu}"]
        (node,) = prepare(_HERE / "experiment.yaml", [*settings, f"--profile-dir={directory / name}"]).nodes
        node.check()
        say(f"Training {name}: a GPT on 2 ranks, with --gelu {gelu}.")
        status = run_here(node, sys.stderr.fileno())
        if status != 0:
            raise FlagprofError(f"The demo's trainer failed with status {status}. Its own output, above, says why.")
    return [directory / name for name in _GELU_BY_RUN]
