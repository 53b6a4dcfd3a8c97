"""Tell what each of an Ascend device's tasks is. Most of a stream's time is in tasks that only wait."""

from __future__ import annotations

import functools
import re
from enum import IntEnum, auto

from flagprof.model.categories import COMMUNICATION, categorise
from flagprof.model.events import Events, Mask, ends
from flagprof.model.intervals import IntervalSet


class Kind(IntEnum):
    COMPUTE = auto()
    COLLECTIVE = auto()
    HELPER = auto()
    """A kernel that carries out a collective. It counts only where that collective is not listed itself."""
    COPY = auto()
    CONTROL = auto()
    """A wait, a signal or other bookkeeping."""
    UNKNOWN = auto()


FIRST_COLLECTIVE_LANE = 1 << 20
"""Collectives name no stream. Their lanes begin here, beyond every stream's number."""

_COMPUTE = re.compile(
    r"(?:KERNEL_\w+|AI_?(?:VECTOR_?)?CORE|AI_?CPU(?:_[DH])?|(?:MIX_)?AI[CV]|DSA|DVPP|VPC|JPEG[DE]|FUSION)(?:_SQE)?"
)
_CONTROL = re.compile(
    r"(?:(?:STREAM_|MEM_|CAPTURE_|IPC_|DAVID_)?(?:EVENT|NOTIFY|WAIT|WRITE_VALUE|RECORD)|PLACE_HOLDER|PROFIL(?:ING|ER)"
    r"|MODEL|LABEL|STREAM|MAINT[A-Z]+|CONDITION|C_CORE|CMO|END|NOP|FLIP|NPU_(?:GET|CLEAR)_FLOAT"
    r")(?:_[A-Z0-9_]+)?"
)
_COPY = re.compile(r"MEMCPY\w*|MEMSET_ASYNC|(?:SDMA|PCIE_DMA|ASYNCDMA)(?:_SQE)?")
_TRANSFER = re.compile(r"RDMA_?(?:DB_?)?SEND|REDUCE_(?:INLINE|TBE|ASYNC\w*)|(?:ROCCE|UBDMA|CCU)(?:_SQE)?")
_COMMUNICATES = ("HCCL", "COMMUNICATION", "HCCL_AI_CPU")
_NO_TYPE = ("", "OTHER", "N/A", "UNKNOWN")
_RUNTIME_TASK = re.compile(r"[A-Z][A-Z0-9]*(?:[_ ][A-Z][A-Z0-9]*)+|NOP|END|CMO|MAINT[A-Z]+")
_HELPER = re.compile(r"(?:Aicpu|Aiv)Kernel|hcomAicpuInit")
_COLLECTIVE = re.compile(r"(?P<name>.+?)_+(?P<group>\d{1,3})_-?\d+(?:_\d+)?")
"""As in `hcom_allReduce__586_0_1`: the last digits of its group's hash, its place in the group, and the iteration."""


@functools.lru_cache(maxsize=1 << 16)
def kind_of(name: str, task_type: str) -> Kind:
    """Some releases give compute no type, and then the name has to tell."""
    of_name, of_type = (text.strip().upper().replace(" ", "_") for text in (name, task_type))
    is_signal = of_name.startswith(("NOTIFY_", "EVENT_")) and not _COMPUTE.fullmatch(of_type)
    is_runtime_task = is_signal or is_named_by_the_runtime(name)
    if _CONTROL.fullmatch(of_type) or (is_runtime_task and _CONTROL.fullmatch(of_name)):
        return Kind.CONTROL
    if _HELPER.search(name):
        return Kind.HELPER
    if _COPY.fullmatch(of_type) or (_COPY.fullmatch(of_name) and not _COMPUTE.fullmatch(of_type)):
        return Kind.COPY
    if _TRANSFER.fullmatch(of_type) or _TRANSFER.fullmatch(of_name):
        return Kind.COPY
    if of_type in _COMMUNICATES or of_name.startswith("HCOM_"):
        return Kind.COLLECTIVE
    if _COMPUTE.fullmatch(of_type):
        return Kind.COMPUTE
    if of_type in _NO_TYPE and (not is_runtime_task or _COMPUTE.fullmatch(of_name)):
        return Kind.COMPUTE
    return Kind.UNKNOWN


def is_named_by_the_runtime(name: str) -> bool:
    """The runtime names its own tasks in capitals. An operator has small letters too."""
    return _RUNTIME_TASK.fullmatch(name) is not None


@functools.lru_cache(maxsize=1 << 12)
def collective_named(name: str) -> tuple[str, str | None]:
    """Its name without what differs from call to call, and the digits that stand for its group."""
    match = _COLLECTIVE.fullmatch(name)
    plain = match["name"] if match else name.rstrip("_")
    if categorise(plain) != COMMUNICATION:
        plain = f"hcom_{plain}"
    return plain, match["group"] if match else None


def during(tasks: Events, collectives: Events) -> Mask:
    """Which of the tasks ran at some time while a collective did."""
    running = IntervalSet.of(collectives)
    result: Mask = (running.between(tasks["start_ns"], ends(tasks)) > 0) | running.holds(tasks["start_ns"])
    return result
