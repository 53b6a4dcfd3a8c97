"""Which ranks are connected through the groups that they share."""

from __future__ import annotations

from collections.abc import Iterable


def joined_sets(groups: Iterable[Iterable[int]]) -> dict[int, set[int]]:
    """For each rank in some group, all that it is connected with. Connected ranks share one set."""
    set_of: dict[int, set[int]] = {}
    for group in groups:
        larger: set[int] = set()
        for rank in group:
            own = set_of.setdefault(rank, {rank})
            if own is not larger:
                smaller, larger = sorted((larger, own), key=len)
                larger |= smaller
                set_of.update(dict.fromkeys(smaller, larger))
    return set_of
