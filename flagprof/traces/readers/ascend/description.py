"""What the files beside an Ascend recording say of it: its rank, its versions and its process groups."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from flagprof.config.selection import MAX_RANKS
from flagprof.model.collectives import Group
from flagprof.model.events import Info
from flagprof.traces.io.stream import Stream
from flagprof.traces.readers.ascend import ASCEND, folder

_MAX_BYTES = 64 << 20
_WORLD = "default_group"
_DESCRIPTIONS = {
    _WORLD: "default_pg",
    "tp": "TENSOR_MODEL_PARALLEL_GROUP",
    "pp": "PIPELINE_MODEL_PARALLEL_GROUP",
    "dp": "DATA_PARALLEL_GROUP",
    "dp_cp": "DATA_PARALLEL_GROUP_WITH_CP",
    "dp_modulo_exp": "EXPERT_DATA_PARALLEL_GROUP",
    "dp_modulo_exp_cp": "EXPERT_DATA_PARALLEL_GROUP_WITH_CP",
    "cp": "CONTEXT_PARALLEL_GROUP",
    "ep": "EXPERT_MODEL_PARALLEL_GROUP",
    "exp": "EXPERT_MODEL_PARALLEL_GROUP",
    "tp_exp": "EXPERT_TENSOR_AND_MODEL_PARALLEL_GROUP",
    "mp": "MODEL_PARALLEL_GROUP",
    "embd": "EMBEDDING_GROUP",
    "pos_embd": "POSITION_EMBEDDING_GROUP",
}
"""The short names that Megatron's groups have on Ascend."""

Described = TypeVar("Described")


class _Settings(Struct):
    activities: list[str] = []


class _Config(Struct):
    common_config: _Settings | None = None


class _Info(Struct):
    config: _Config | None = None
    torch_npu_version: str = ""
    cann_version: str = ""


class _Group(Struct):
    global_ranks: tuple[int, ...]
    group_name: str = ""


class _Metadata(Struct):
    parallel_group_info: dict[str, _Group] = {}


def described(path: Path) -> Info:
    info = Info(ASCEND)
    for file in folder.members(path)[1:]:
        if name := folder.INFO.fullmatch(file.name):
            info.rank = None if name["rank"] is None else int(name["rank"])
            _add_settings(info, _decode(file, _Info, info) or _Info())
        else:
            _add_groups(info, _decode(file, _Metadata, info) or _Metadata())
    return info


def _decode(file: Path, kind: type[Described], info: Info) -> Described | None:
    try:
        return msgspec.json.decode(Stream(file).head(_MAX_BYTES).decode("utf-8-sig"), type=kind)
    except (ValueError, RecursionError, OSError):
        info.warnings.append(f"{file.name} cannot be read, so what it says of the recording is left out.")
        return None


def _add_settings(info: Info, stored: _Info) -> None:
    versions = {"torch_npu": stored.torch_npu_version, "cann": stored.cann_version}
    info.versions = {name: version[:40] for name, version in versions.items() if version}
    if stored.config and stored.config.common_config:
        info.gpu_traced = any("NPU" in activity for activity in stored.config.common_config.activities)


def _add_groups(info: Info, stored: _Metadata) -> None:
    for name, group in stored.parallel_group_info.items():
        ranks = group.global_ranks
        if ranks and all(0 <= rank < MAX_RANKS for rank in ranks):
            description = _DESCRIPTIONS.get(group.group_name, group.group_name)
            info.groups.append(Group(name, description or None, ranks, len(ranks)))
            if group.group_name == _WORLD:
                info.world_size = len(ranks)
