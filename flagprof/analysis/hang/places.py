"""What a rank's stacks say that it is doing."""

from __future__ import annotations

import re

from flagprof.model.parts import CHECKPOINT, DATA, EVALUATION, PROFILER
from flagprof.model.pulse import Frame, Thread
from flagprof.model.signs import Signs

_OURS = "/flagprof/capture/"
_CAPTURING = "/flagprof/capture/capturer.py"
_SAVING_FILES = re.compile(r"/torch/serialization\.py$|/torch/distributed/checkpoint/|/dist_checkpointing/")
_SAVING_FUNCTIONS = re.compile(
    r"(save|write|store|upload)\w*(checkpoint|ckpt)|(checkpoint|ckpt)\w*(save|write)|^_*save_(pretrained|model|state)$"
)
_EVALUATING_FUNCTIONS = re.compile(r"_*(run_|do_)?(evaluate|evaluation|validation)(_loop|_and_print_results)?")
_LOADER = "/torch/utils/data/"
_COMMUNICATING_FILES = re.compile(r"/torch/distributed/distributed_c10d\.py$|/deep_ep/")
_RUNS_BACKWARD = ("_engine_run_backward", "backward")
_LIBRARIES = re.compile(r"/torch/|/lib/python[\d.]+t?/(?!(site|dist)-packages/)|^<frozen ")


def stack_of(signs: Signs) -> list[Frame]:
    """Where its training is, innermost first, without flagprof's wrappers.

    A GPU's backward pass runs on a thread of autograd's, whose frames then come first.
    """
    if not signs.threads:
        return []
    training, *others = signs.threads
    frames = without_ours(training)
    if frames and frames[0].function in _RUNS_BACKWARD and "/torch/autograd/" in frames[0].file:
        of_autograd = [each.frames for each in others if each.frames and not each.was_started_by_python]
        if of_autograd:
            return [*of_autograd[0], *frames]
    return frames


def without_ours(thread: Thread) -> list[Frame]:
    return [frame for frame in thread.frames if _OURS not in frame.file]


def own_line(stack: list[Frame]) -> Frame | None:
    """The innermost frame outside torch and the standard library, if there is one."""
    return next((frame for frame in stack if not _LIBRARIES.search(frame.file)), stack[0] if stack else None)


def activity_of(signs: Signs) -> str | None:
    """What the trainer has marked, or else what the names on the stack show."""
    if signs.pulse and signs.pulse.activity:
        return signs.pulse.activity
    frames = signs.threads[0].frames if signs.threads else []
    if any(frame.file.endswith(_CAPTURING) for frame in frames):
        return PROFILER
    if any(_LOADER in frame.file for frame in frames):
        return DATA
    if any(_is_saving(frame) for frame in frames):
        return CHECKPOINT
    if any(_EVALUATING_FUNCTIONS.fullmatch(frame.function) for frame in frames):
        return EVALUATION
    return None


def _is_saving(frame: Frame) -> bool:
    if _SAVING_FILES.search(frame.file) and "save" in frame.function:
        return True
    return bool(_SAVING_FUNCTIONS.search(frame.function))


def is_in_communication(signs: Signs) -> bool:
    """gloo's sends and receives leave nothing in a dump, and neither does the setting up of a connection."""
    stack = stack_of(signs)
    if not stack or signs.holds_gil or signs.is_communicating:
        return False
    return signs.threads[0].calls_wait or any(_COMMUNICATING_FILES.search(frame.file) for frame in stack)


def may_wait_unseen(signs: Signs) -> bool:
    """Whether its stack leaves open that it waits for a collective.

    With a GPU any line can. Without one, DDP waits at the end of the backward pass.
    """
    stack = stack_of(signs)
    if not stack or signs.pulse is None:
        return True
    if activity_of(signs) == DATA:
        return False
    return signs.pulse.uses_gpu or is_in_communication(signs) or "/torch/" in stack[0].file
