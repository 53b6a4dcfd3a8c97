"""What a process group is for, and where a rank sits in its job."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from flagprof.enums import StrEnum
from flagprof.model.collectives import Group, Message


class Kind(StrEnum):
    """What a process group is for. The first five are the axes of a job's layout."""

    TENSOR = "tensor"
    PIPELINE = "pipeline"
    DATA = "data"
    CONTEXT = "context"
    EXPERT = "expert"
    EMBEDDING = "embedding"
    MODEL = "model"
    WORLD = "world"
    OTHER = "other"


AXES = (Kind.TENSOR, Kind.PIPELINE, Kind.DATA, Kind.CONTEXT, Kind.EXPERT)
CHUNKS = "chunks"
"""In a layout: how many parts of the model each stage holds."""

# Megatron's descriptions, and those that a DeviceMesh makes of its dimensions' usual names.
_AXIS_GROUPS = {
    Kind.TENSOR: r"TENSOR_MODEL_PARALLEL_GROUP|mesh_(?:tp|tensor(?:_parallel)?)",
    Kind.PIPELINE: r"PIPELINE_MODEL_PARALLEL_GROUP|mesh_(?:pp|pipeline(?:_parallel)?)",
    Kind.DATA: r"DATA_PARALLEL_GROUP|mesh_(?:dp|batch|data(?:_parallel)?)",
    Kind.CONTEXT: r"CONTEXT_PARALLEL_GROUP|mesh_(?:cp|context(?:_parallel)?)",
    Kind.EXPERT: r"EXPERT_MODEL_PARALLEL_GROUP|mesh_(?:ep|expert(?:_parallel)?)",
}
_RELATED_GROUPS = {
    Kind.DATA: r"(?!TENSOR_AND)\w*DATA_PARALLEL_GROUP\w*|mesh_(?:dp_\w+|e?fsdp|ddp|replicate|shard)",
    Kind.CONTEXT: r"HIERARCHICAL_CONTEXT_PARALLEL_GROUP\w*",
    Kind.EXPERT: r"EXPERT_TENSOR_(?:AND_MODEL_)?PARALLEL_GROUP|mesh_etp",
    Kind.EMBEDDING: r"(?:POSITION_)?EMBEDDING_GROUP",
    Kind.MODEL: r"MODEL_PARALLEL_GROUP|EXPERT_TENSOR_MODEL_PIPELINE_PARALLEL_GROUP\w*",
    Kind.WORLD: r"default_pg",
}


def kind_of(message: Message) -> Kind:
    """Sends and receives in a group with no purpose of its own count as a pipeline's."""
    kind = kind_described(message.group.description or "")
    if message.operation.is_point_to_point and kind in (Kind.WORLD, Kind.OTHER):
        return Kind.PIPELINE
    return kind


@functools.lru_cache(maxsize=1024)
def kind_described(description: str) -> Kind:
    for kind, pattern in (*_AXIS_GROUPS.items(), *_RELATED_GROUPS.items()):
        if re.fullmatch(pattern, description, re.I):
            return kind
    return Kind.OTHER


@dataclass
class Place:
    """Where a rank sits in its job. An axis that is not known is absent."""

    coordinates: dict[str, int] = field(default_factory=dict)
    """Its number on each axis."""
    layout: dict[str, int] = field(default_factory=dict)
    """The size of each axis."""

    @classmethod
    def in_groups(cls, rank: int | None, groups: Sequence[Group]) -> Place:
        """From the groups of which the rank is a member."""
        place = cls()
        for axis, pattern in _AXIS_GROUPS.items():
            for group in groups:
                if re.fullmatch(pattern, group.description or "", re.I) and group.ranks and rank in group.ranks:
                    place.coordinates[axis.value] = group.ranks.index(rank)
                    place.layout[axis.value] = len(group.ranks)
        return place

    def filled_from(self, other: Place) -> Place:
        """With the axes that only `other` knows."""
        return Place(other.coordinates | self.coordinates, other.layout | self.layout)
