"""What a rank's stacks say that it is doing."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Sequence

from flagprof.model.parts import CHECKPOINT, DATA, EVALUATION, PROFILER
from flagprof.model.pulse import Frame, Thread
from flagprof.model.signs import Place, Signs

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


def locate(threads: list[Thread], with_others: bool = False) -> Place | None:
    """The thread that trains comes first."""
    if not threads:
        return None
    training, *others = threads
    place = _locate(tuple(_stack_of(training, others)), tuple(training.frames), training.calls_wait)
    if not with_others:
        return place
    theirs = [thread for thread in others if not thread.name.startswith("flagprof")]
    return place._replace(other_threads=[_spelled(thread.frames) for thread in theirs])


@functools.lru_cache(maxsize=256)
def _locate(stack: tuple[Frame, ...], training_frames: tuple[Frame, ...], calls_wait: bool) -> Place:
    """Most ranks of a large job are at one of a few places, and share the result."""
    in_communication = calls_wait or any(_COMMUNICATING_FILES.search(frame.file) for frame in stack)
    return place_of(stack)._replace(
        activity=_activity_in(training_frames),
        in_communication=bool(stack) and in_communication,
        in_torch=bool(stack) and "/torch/" in stack[0].file,
    )


def place_of(stack: Sequence[Frame]) -> Place:
    own = next((frame for frame in stack if not _LIBRARIES.search(frame.file)), stack[0] if stack else None)
    return Place(_spelled(stack), str(own) if own else None)


def _spelled(frames: Sequence[Frame]) -> list[str]:
    return [sys.intern(str(frame)) for frame in frames]  # Thousands of ranks have the same frames.


def _stack_of(training: Thread, others: list[Thread]) -> list[Frame]:
    """A GPU's backward pass runs on a thread of autograd's, whose frames then come first."""
    frames = [frame for frame in training.frames if _OURS not in frame.file]
    if frames and frames[0].function in _RUNS_BACKWARD and "/torch/autograd/" in frames[0].file:
        of_autograd = [each.frames for each in others if each.frames and not each.was_started_by_python]
        if of_autograd:
            return [*of_autograd[0], *frames]
    return frames


def activity_of(signs: Signs) -> str | None:
    """What the trainer has marked, or else what the names on the stack show."""
    if signs.pulse and signs.pulse.activity:
        return signs.pulse.activity
    return signs.saved.place.activity if signs.saved.place else None


def _activity_in(frames: Sequence[Frame]) -> str | None:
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
    saved = signs.saved
    if saved.place is None or saved.holds_gil or saved.is_communicating:
        return False
    return saved.place.in_communication


def may_wait_unseen(signs: Signs) -> bool:
    """Whether its stack leaves open that it waits for a collective.

    With a GPU any line can. Without one, DDP waits at the end of the backward pass.
    """
    place = signs.saved.place
    if place is None or not place.stack or signs.pulse is None:
        return True
    if activity_of(signs) == DATA:
        return False
    return signs.pulse.uses_gpu or is_in_communication(signs) or place.in_torch
