"""Read many ranks or files on the workers, so that one that cannot be read costs only itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from flagprof.errors import FlagprofError
from flagprof.load import cache
from flagprof.load.options import LoadOptions
from flagprof.load.workers import Pool
from flagprof.model.workers import Item, Result


def read_each(
    read: Callable[[Item, LoadOptions], Result], items: Sequence[Item], options: LoadOptions, pool: Pool
) -> list[Result | FlagprofError]:
    results = list(pool.map(partial(_attempt, read, options), items, "Reading"))
    if items and options.use_cache:
        cache.trim()
    return results


def _attempt(read: Callable[[Item, LoadOptions], Result], options: LoadOptions, item: Item) -> Result | FlagprofError:
    try:
        return read(item, options)
    except FlagprofError as error:
        return type(error)(str(error))  # Without its traceback, which holds on to what was read.
