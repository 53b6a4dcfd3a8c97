"""Do the same work for each rank, on this machine's cores or on a Dask cluster."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from flagprof.errors import FlagprofError

Progress = Callable[[int, int], None]
"""Called with the items done and the items in all."""

Item = TypeVar("Item")
Result = TypeVar("Result")
_DASK_TIMEOUT_S = 10
_MAX_WORKERS = 8  # Login nodes are shared.
_CHUNKS_PER_WORKER = 16
"""Items are sent in chunks, which saves messages. Many chunks keep the workers evenly busy."""


def map_in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], progress: Progress | None, scheduler: str | None = None
) -> list[Result]:
    """The results are in the order of the items. `scheduler` is the address of a Dask cluster."""
    arriving = _on_dask(work, items, scheduler) if scheduler else _on_this_machine(work, items)
    results = []
    for result in arriving:
        results.append(result)
        if progress:
            progress(len(results), len(items))
    return results


def _on_this_machine(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    workers = min(len(items), _usable_cores(), _MAX_WORKERS)
    if workers < 2:
        yield from map(work, items)
        return
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))
    try:
        yield from pool.map(work, items, chunksize=max(1, len(items) // (workers * _CHUNKS_PER_WORKER)))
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


def _on_dask(work: Callable[[Item], Result], items: Sequence[Item], address: str) -> Iterator[Result]:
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
            for future in client.map(work, items, pure=False):
                yield future.result()
    except Exception as error:  # Dask raises whatever a worker met, and many kinds of its own.
        raise FlagprofError(
            f"The Dask cluster at {address} failed: {error!r}. Check the address, and that it has workers with this "
            "flagprof and these files."
        ) from None
