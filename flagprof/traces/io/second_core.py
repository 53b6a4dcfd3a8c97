"""Let a forked partner take a share of the texts that one large file is cut into.

The partner only saves time. Whatever it fails at, or leaves undone as it dies, the caller does as it would have alone.
"""

from __future__ import annotations

import contextlib
import itertools
import mmap
import os
import pickle
import select
import struct
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Result = TypeVar("Result")

_TEXTS_ALONE = 4
"""A file that ends with these does not repay a fork."""
_TEXTS_AHEAD = 12
"""Read before their turn, so that the partner's results are there when it comes."""
_MAX_BACKLOG = 3
"""A text goes to the partner unless it has this many to do. So each process takes as many as it has time for."""
_SLOT_BYTES = 4 << 20
_SIZE = struct.Struct("I")

_allowed_pid: int | None = None


def allow() -> None:
    """For a process that is flagprof's alone. Workers that it forks keep the cores busy, and do not inherit this."""
    global _allowed_pid
    _allowed_pid = os.getpid()


def shared(work: Callable[[bytes], Result | None], texts: Iterator[bytes]) -> Iterator[tuple[bytes, Result | None]]:
    """Each text in order, with what `work` made of it in the partner. With None, the text is the caller's to do."""
    for count, text in enumerate(texts):
        if count == _TEXTS_ALONE and (partner := _fork_if_safe(work)):
            with contextlib.closing(partner):
                yield from _with_partner(partner, itertools.chain([text], texts))
            return
        yield text, None


def _with_partner(partner: _Partner, texts: Iterator[bytes]) -> Iterator[tuple[bytes, Any]]:
    ahead: deque[tuple[bytes, bool]] = deque()

    def oldest() -> tuple[bytes, Any]:
        text, is_given = ahead.popleft()
        return text, partner.next_result() if is_given else None

    for text in texts:
        ahead.append((text, partner.offer(text)))
        if len(ahead) == _TEXTS_AHEAD:
            yield oldest()
    while ahead:
        yield oldest()


def _fork_if_safe(work: Callable[[bytes], Any]) -> _Partner | None:
    if os.getpid() != _allowed_pid:
        return None
    try:
        has_one_thread = len(os.listdir("/proc/self/task")) == 1  # This counts those of C libraries too.
        return _Partner(work) if has_one_thread and len(os.sched_getaffinity(0)) > 1 else None
    except OSError:  # This is not Linux, or memory or processes are short.
        return None


class _Partner:
    """A text is put into a slot of shared memory, and its result takes its place. Pipes carry only their sizes."""

    def __init__(self, work: Callable[[bytes], Any]) -> None:
        self._slots = [mmap.mmap(-1, _SLOT_BYTES) for _ in range(_TEXTS_AHEAD)]
        self._given = 0
        self._taken = 0
        self._result_sizes: deque[int] = deque()
        """Of those that are ready and not yet taken."""
        # Both ends of the first stay open here, so that writing to a partner that has died does no harm.
        self._texts_out, self._texts_in = os.pipe()
        self._results_out, results_in = os.pipe()
        self._results = select.poll()
        self._results.register(self._results_out)
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.close(self._texts_in)
                self._serve(work, results_in)
            finally:
                os._exit(0)  # Nothing of the parent's may be flushed or cleaned up.
        os.close(results_in)

    def offer(self, text: bytes) -> bool:
        """Whether it takes the text."""
        while self._results.poll(0) and self._receive():
            pass
        backlog = self._given - self._taken - len(self._result_sizes)
        if backlog >= _MAX_BACKLOG or len(text) > _SLOT_BYTES:
            return False
        self._slot(self._given)[: len(text)] = text
        self._given += 1
        os.write(self._texts_in, _SIZE.pack(len(text)))
        return True

    def next_result(self) -> Any:
        """Wait for it. None where there will be none."""
        if not self._result_sizes and not self._receive():
            return None
        slot, size = self._slot(self._taken), self._result_sizes.popleft()
        self._taken += 1
        return pickle.loads(slot[:size])

    def close(self) -> None:
        for descriptor in (self._texts_in, self._texts_out, self._results_out):
            os.close(descriptor)
        with contextlib.suppress(ChildProcessError):  # Where SIGCHLD is ignored, there is nothing to wait for.
            os.waitpid(self._pid, 0)

    def _slot(self, number: int) -> mmap.mmap:
        return self._slots[number % len(self._slots)]

    def _receive(self) -> bool:
        """False if the partner has died."""
        message = os.read(self._results_out, _SIZE.size)
        if message:
            self._result_sizes += _SIZE.unpack(message)
        return bool(message)

    def _serve(self, work: Callable[[bytes], Any], results_in: int) -> None:
        """Until the parent closes its pipe or ends, `work` raises, or a result does not fit."""
        for slot in itertools.cycle(self._slots):
            message = os.read(self._texts_out, _SIZE.size)
            if not message:
                return
            (size,) = _SIZE.unpack(message)
            result = pickle.dumps(work(slot[:size]), pickle.HIGHEST_PROTOCOL)
            slot[: len(result)] = result
            os.write(results_in, _SIZE.pack(len(result)))
