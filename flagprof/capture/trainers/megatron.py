"""Megatron-LM and FlagScale, whose loops look `train_step` up in its module on every pass."""

from __future__ import annotations

import contextlib
import sys
from functools import partial
from typing import Any

from flagprof.capture.patching import after_import
from flagprof.capture.trainers.declaration import Trainer
from flagprof.capture.trainers.marks import Marks

_MODULES = ("megatron.training.training", "flagscale.train.train")
_AXES = {
    "tensor": "get_tensor_model_parallel_rank",
    "pipeline": "get_pipeline_model_parallel_rank",
    "data": "get_data_parallel_rank",
    "context": "get_context_parallel_rank",
    "expert": "get_expert_model_parallel_rank",
}


def _install(marks: Marks) -> None:
    for name in _MODULES:
        after_import(name, partial(_patch_training, marks))
    after_import("megatron.core.pipeline_parallel.schedules", partial(_patch_schedules, marks))


def _patch_training(marks: Marks, module: Any) -> None:
    def step_number(*_: object, iteration: int | None = None, **__: object) -> Any:
        if iteration is None:
            return module.get_args().curr_iteration
        return iteration

    if hasattr(module, "train_step"):
        marks.steps(module, "train_step", step_number)
        if hasattr(module, "pretrain"):
            marks.claim_at(module, "pretrain")


def _patch_schedules(marks: Marks, module: Any) -> None:
    """Each runs once a microbatch, under any trainer that uses megatron-core's schedules."""
    marks.phase(module, "forward_step", "forward")
    marks.phase(module, "backward_step", "backward")


def _coordinates() -> dict[str, int]:
    found = {}
    state = sys.modules.get("megatron.core.parallel_state")
    for axis, getter in _AXES.items():
        with contextlib.suppress(Exception):  # Megatron asserts where a group does not exist.
            if state and state.model_parallel_is_initialized():
                found[axis] = int(getattr(state, getter)())
    return found


TRAINER = Trainer(
    source="megatron",
    title="Megatron",
    install=_install,
    logs_from_one=True,
    packages=("megatron.core", "transformer_engine", "triton"),
    coordinates=_coordinates,
)
