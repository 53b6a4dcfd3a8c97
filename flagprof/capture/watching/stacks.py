"""Where each of this process's threads is. No source file is read, since the disk may be what hangs."""

from __future__ import annotations

import dis
import os
import sys
import threading
import traceback
from types import FrameType

from flagprof.model.pulse import Frame, Thread

_DEEPEST = 200
_OURS = os.path.dirname(os.path.dirname(__file__))


def all_threads(training_thread: int) -> list[Thread]:
    """The one that trains comes first, and the caller's own is left out."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    innermost = sys._current_frames()
    innermost.pop(threading.get_ident(), None)
    in_order = sorted(innermost, key=lambda ident: ident != training_thread)
    return [_describe(names.get(ident, ""), innermost[ident]) for ident in in_order]


def _describe(name: str, innermost: FrameType) -> Thread:
    frames = [
        Frame(frame.f_code.co_filename, line or 0, frame.f_code.co_name)
        for frame, line in traceback.walk_stack(innermost)
    ]
    while innermost.f_back and innermost.f_code.co_filename.startswith(_OURS):  # We may have wrapped that `wait`.
        innermost = innermost.f_back
    return Thread(name, frames[:_DEEPEST], "wait" in _names_on_line(innermost))


def _names_on_line(frame: FrameType) -> set[str]:
    on_line = [range(start, end) for start, end, line in frame.f_code.co_lines() if line == frame.f_lineno]
    return {
        instruction.argval
        for instruction in dis.get_instructions(frame.f_code)
        if instruction.opcode in dis.hasname and any(instruction.offset in offsets for offsets in on_line)
    }
