"""Quick pickling, for the objects that workers send back by the hundred thousand."""

from __future__ import annotations

from dataclasses import fields
from operator import attrgetter
from typing import Any, TypeVar

Kind = TypeVar("Kind", bound=type[Any])


def pickled_as_arguments(kind: Kind) -> Kind:
    """For a dataclass with slots and several fields. By default, a dict of them is built for each object."""
    values_of = attrgetter(*(each.name for each in fields(kind)))

    def reduce(instance: object) -> tuple[Kind, tuple[Any, ...]]:
        return kind, values_of(instance)

    kind.__reduce__ = reduce  # type: ignore[assignment]
    return kind
