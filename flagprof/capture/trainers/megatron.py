"""Megatron-LM, FlagScale and Megatron-DeepSpeed, whose loops look `train_step` up in its module on every pass."""

from __future__ import annotations

import contextlib
import sys
from contextlib import AbstractContextManager
from functools import partial, wraps
from typing import Any

from flagprof.capture.patching import after_import, hide_frame, surround
from flagprof.capture.trainers.declaration import Trainer
from flagprof.capture.trainers.marks import Marks
from flagprof.capture.trainers.schedules import mark_schedules
from flagprof.model.parts import CHECKPOINT, EVALUATION, LOGGING

_MODULES = ("megatron.training.training", "flagscale.train.train")
_AXES = {
    "tensor": "tensor_model_parallel",
    "pipeline": "pipeline_model_parallel",
    "data": "data_parallel",
    "context": "context_parallel",
    "expert": "expert_model_parallel",
}
_ACTIVITIES = {
    "save_checkpoint_and_time": CHECKPOINT,
    "save_checkpoint": CHECKPOINT,
    "evaluate_and_print_results": EVALUATION,
    "training_log": LOGGING,
}


def _install(marks: Marks) -> None:
    for name in _MODULES:
        after_import(name, partial(_patch_training, marks))
    after_import("megatron.training", partial(_patch_single_file, marks))
    mark_schedules(marks.recorder.phases)


def _patch_training(marks: Marks, module: Any) -> None:
    def step_number(*_: object, iteration: int | None = None, **__: object) -> Any:
        if iteration is None:
            return module.get_args().curr_iteration
        return iteration

    if hasattr(module, "train_step"):
        marks.steps(module, "train_step", step_number)
        mark_activities(marks, module)
        if hasattr(module, "pretrain"):
            marks.claim_at(module, "pretrain")
        if hasattr(module, "num_floating_point_operations"):
            _overhear_flops(marks, module)


def _patch_single_file(marks: Marks, module: Any) -> None:
    """Megatron-DeepSpeed's `megatron.training` is no package. Forks that keep no `curr_iteration` are not claimed."""

    def stepping(*_: object, **__: object) -> AbstractContextManager[None]:
        with marks.reading_step_number():
            iteration = getattr(module.get_args(), "curr_iteration", None)
            if iteration is not None and marks.claim():
                return marks.recorder.step(int(iteration), marks.source)
        return contextlib.nullcontext()

    if not hasattr(module, "__path__") and hasattr(module, "train_step") and hasattr(module, "get_args"):
        surround(module, "train_step", stepping)
        mark_activities(marks, module)


def mark_activities(marks: Marks, module: Any) -> None:
    """Megatron-Bridge's loop has the same functions."""
    for name, activity in _ACTIVITIES.items():
        marks.activity(module, name, activity)


def _overhear_flops(marks: Marks, module: Any) -> None:
    """The loop counts each step's FLOPs just after it, with that step's batch size and sequence lengths."""
    real = module.num_floating_point_operations

    @wraps(real)
    def num_floating_point_operations(*args: Any, **kwargs: Any) -> Any:
        try:
            flops = real(*args, **kwargs)
        except BaseException as error:
            hide_frame(error)
            raise
        if marks.recorder.source == marks.source and isinstance(flops, int | float):
            marks.recorder.count_flops(float(flops))
        return flops

    module.num_floating_point_operations = num_floating_point_operations


def _coordinates() -> dict[str, int]:
    return _ask_state({axis: f"get_{name}_rank" for axis, name in _AXES.items()})


def _layout() -> dict[str, int]:
    sizes = _ask_state({axis: f"get_{name}_world_size" for axis, name in _AXES.items()})
    if not sizes:
        return {}
    return sizes | {"chunks": 1} | _ask_state({"chunks": "get_virtual_pipeline_model_parallel_world_size"})


def first_pipeline() -> range | None:
    """The ranks of rank 0's pipeline, which are spaced as those of every other. None before there are any groups."""
    state = sys.modules.get("megatron.core.parallel_state")
    if not state or not state.model_parallel_is_initialized():
        return None
    own = sys.modules["torch.distributed"].get_process_group_ranks(state.get_pipeline_model_parallel_group())
    stride = own[1] - own[0] if len(own) > 1 else 1
    return range(0, len(own) * stride, stride)


def _ask_state(getters: dict[str, str]) -> dict[str, int]:
    """The answer of each of these functions of megatron-core's that has one."""
    found = {}
    state = sys.modules.get("megatron.core.parallel_state")
    for key, getter in getters.items():
        with contextlib.suppress(Exception):  # Megatron asserts where a group does not exist.
            if state and state.model_parallel_is_initialized():
                found[key] = int(getattr(state, getter)())
    return found


TRAINER = Trainer(
    source="megatron",
    title="Megatron",
    install=_install,
    logs_from_one=True,
    collectives_from_python=True,
    packages=("megatron.core", "transformer_engine", "triton"),
    coordinates=_coordinates,
    layout=_layout,
)
