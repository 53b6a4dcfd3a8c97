"""Time what torch itself shows of a loop that marks nothing: the backward pass, and the saving of checkpoints."""

from __future__ import annotations

import functools
import sys
from typing import Any

from flagprof.capture.patching import after_import, hide_frame, hide_from_compiler, leave_uncompiled, surround
from flagprof.capture.stopwatch import Stopwatch
from flagprof.model.parts import BACKWARD, CHECKPOINT

_SAVERS = {
    "torch.serialization": "_save",
    "torch.distributed.checkpoint.state_dict_saver": "_save_state_dict",
}
"""What each `save` calls. The public functions stay as they are, since trainers hand them to other processes."""


def time_checkpoints(stopwatch: Stopwatch) -> None:
    def patch(name: str, module: Any) -> None:
        if hasattr(module, name):
            surround(module, name, lambda *_, **__: stopwatch(CHECKPOINT))

    for module, name in _SAVERS.items():
        after_import(module, functools.partial(patch, name))


def time_backward(stopwatch: Stopwatch) -> None:
    """From torch 2.3 on, `backward` and `grad` both run the pass through one function."""
    autograd: Any = sys.modules.get("torch.autograd")
    real = getattr(autograd, "_engine_run_backward", None)
    if real is None:
        return

    @hide_from_compiler
    def begin() -> None:
        stopwatch.begin(BACKWARD)

    @hide_from_compiler
    def end() -> None:
        stopwatch.end(BACKWARD)

    @functools.wraps(real)
    def run_backward(*args: Any, **kwargs: Any) -> Any:
        begin()
        try:
            return real(*args, **kwargs)
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            end()

    autograd._engine_run_backward = leave_uncompiled(run_backward)
