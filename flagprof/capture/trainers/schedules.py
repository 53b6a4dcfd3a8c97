"""megatron-core's pipeline schedules, which call `forward_step` and `backward_step` once for each microbatch."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from flagprof.capture.patching import after_import, hide_frame, surround
from flagprof.capture.phases import Microbatch, Phases


def mark_schedules(phases: Phases) -> None:
    after_import("megatron.core.pipeline_parallel.schedules", functools.partial(_patch, phases))


def _patch(phases: Phases, module: Any) -> None:
    """`backward_step` is not told its microbatch, but it is given the very object that the forward step returned."""
    real_forward_step = module.forward_step

    @functools.wraps(real_forward_step)
    def forward_step(*args: Any, **kwargs: Any) -> Any:
        microbatch = _microbatch(kwargs) if phases.are_marked else None
        with phases("forward", microbatch):
            try:
                result = real_forward_step(*args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
        if microbatch:
            output = result[0] if isinstance(result, tuple) and result else result
            phases.awaiting_backward[id(output)] = microbatch
        return result

    def backward(*args: Any, **kwargs: Any) -> AbstractContextManager[None]:
        output = args[1] if len(args) > 1 else kwargs.get("output_tensor")
        return phases("backward", phases.awaiting_backward.pop(id(output), None))

    def calculating_loss(*_: object, **__: object) -> AbstractContextManager[None]:
        phases.before_sync()  # Megatron's loss function checks for NaN.
        return contextlib.nullcontext()

    module.forward_step = forward_step
    if hasattr(module, "forward_step_calc_loss"):
        surround(module, "forward_step_calc_loss", calculating_loss)
    surround(module, "backward_step", backward)
    if hasattr(module, "backward_step_multimodule"):
        surround(module, "backward_step_multimodule", backward)


def _microbatch(kwargs: Mapping[str, Any]) -> Microbatch | None:
    """None where the schedule does not say. Releases without `vp_stage` keep the chunk in a global."""
    with contextlib.suppress(Exception):
        chunk = kwargs.get("vp_stage")
        state = sys.modules["megatron.core.parallel_state"]
        if chunk is None and state.get_virtual_pipeline_model_parallel_world_size():
            chunk = state.get_virtual_pipeline_model_parallel_rank()
        return Microbatch(int(kwargs["current_microbatch"]), int(chunk or 0))
    return None
