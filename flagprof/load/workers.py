"""Do the same work for each rank, on this machine's cores or on a Dask cluster."""

from __future__ import annotations

import contextlib
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from flagprof.errors import FlagprofError
from flagprof.model.workers import Item, Result

Progress = Callable[[int, int], None]
"""Called with the items done and the items in all."""
ProgressBar = Callable[[str], contextlib.AbstractContextManager[Progress | None]]
"""Opens a bar that has this word beside it."""

_DASK_TIMEOUT_S = 10
_MAX_PROCESSES = 8  # Login nodes are shared.
_CHUNKS_PER_WORKER = 16
"""Items are sent in chunks, which saves messages. Many chunks keep the workers evenly busy."""
_MAX_CHUNK = 64
_GRACE_S = 2
"""How long after a signal a worker is ended, if it has not been told to stop by then."""
_CHUNKS_AHEAD_PER_WORKER = 4


class _Future(Protocol):
    def result(self) -> Any: ...


@dataclass(frozen=True)
class Pool:
    """The `Workers` that a question uses."""

    scheduler: str | None = None
    """The address of a Dask scheduler whose workers see the same files. None is this machine."""
    progress_bar: ProgressBar = lambda _doing: contextlib.nullcontext()

    def map(self, work: Callable[[Item], Result], items: Sequence[Item], doing: str) -> Iterator[Result]:
        arriving = _on_dask(work, items, self.scheduler) if self.scheduler else _on_this_machine(work, items)
        with self.progress_bar(doing) as progress:
            for done, result in enumerate(arriving, start=1):
                if progress:
                    progress(done, len(items))
                yield result


def _on_this_machine(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    processes = min(len(items), _usable_cores(), _MAX_PROCESSES)
    if processes < 2:
        yield from map(work, items)
        return
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    # A forked process inherits the work and the items, so only their places are sent.
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _inherit, (work, items))
    try:
        yield from _in_chunks(lambda chunk: pool.submit(_do_inherited, chunk), len(items), processes)
    except BrokenProcessPool:
        raise FlagprofError(
            "A process that was reading a trace was killed, probably for its memory. Read fewer ranks at a time."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _usable_cores() -> int:
    if not hasattr(os, "sched_getaffinity"):  # Only Linux has it.
        return 1
    return len(os.sched_getaffinity(0))


_inherited: tuple[Callable[[Any], Any], Sequence[Any]]
"""In a forked worker: its work, and all the items."""


def _inherit(work: Callable[[Item], Result], items: Sequence[Item]) -> None:
    global _inherited
    _inherited = work, items
    # A worker that left amid sending a result would have its parent wait for the rest of it.
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda _number, _frame: signal.alarm(_GRACE_S))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)


def _do_inherited(chunk: slice) -> list[Any]:
    work, items = _inherited
    return _do(work, items[chunk])


def _do(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [work(item) for item in items]


def _on_dask(work: Callable[[Item], Result], items: Sequence[Item], address: str) -> Iterator[Result]:
    import logging

    try:
        from distributed import Client
        from distributed.comm import parse_address
        from distributed.comm.registry import get_backend
    except ImportError:
        raise FlagprofError("--scheduler needs Dask. Install flagprof with its dask extra.") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # It logs a traceback for what it also raises.
    try:
        scheme, _ = parse_address(address)
        get_backend(scheme)  # A client with a bad address would hang as it is cleaned up.
        with Client(address, timeout=_DASK_TIMEOUT_S, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=_DASK_TIMEOUT_S)

            def submit(chunk: slice) -> Any:
                # Bound to the function, the items are not searched for Dask's own keys and tasks.
                return client.submit(partial(_do, work, items[chunk]), pure=False)

            yield from _in_chunks(submit, len(items), sum(client.nthreads().values()))
    except FlagprofError:
        raise
    except Exception as error:  # Dask raises whatever a worker met, and many kinds of its own.
        raise FlagprofError(
            f"The Dask cluster at {address} failed: {error!r}. Check the address, and that it has workers with this "
            "flagprof and these files."
        ) from None


def _in_chunks(submit: Callable[[slice], _Future], items: int, workers: int) -> Iterator[Any]:
    size = min(max(1, items // (workers * _CHUNKS_PER_WORKER)), _MAX_CHUNK)
    under_way: deque[_Future] = deque()
    for start in range(0, items, size):
        under_way.append(submit(slice(start, start + size)))
        if len(under_way) >= workers * _CHUNKS_AHEAD_PER_WORKER:
            yield from under_way.popleft().result()
    while under_way:
        yield from under_way.popleft().result()
