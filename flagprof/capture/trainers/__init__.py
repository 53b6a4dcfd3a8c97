"""One adapter for each training framework. Each tells the recorder where steps begin and end."""

from __future__ import annotations

from pathlib import Path

from flagprof.capture.recorder import Recorder
from flagprof.capture.trainers import bridge, lightning, megatron, optimizers, torchtitan, transformers
from flagprof.store.folder import RankFolder

_ADAPTERS = (megatron, bridge, torchtitan, lightning, transformers, optimizers)


def attach(folder: str, python: str) -> Recorder:
    """Runs as Python starts on a selected rank. Each adapter waits for its framework to be imported."""
    recorder = Recorder.attach(RankFolder(Path(folder)), python)
    for adapter in _ADAPTERS:
        adapter.install(recorder)
    return recorder
