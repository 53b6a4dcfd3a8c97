"""The fields of a torch.profiler event that are read. The decoder passes over all others."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

import msgspec

ABSENT = msgspec.Raw()

Microseconds = TypeVar("Microseconds")


class Args(msgspec.Struct, gc=False, frozen=True):
    correlation: int | None = None
    stream: int | str | None = None
    device: int | str | None = None
    graph: int | None = msgspec.field(default=None, name="graph id")
    shapes: msgspec.Raw = msgspec.field(default=ABSENT, name="Input Dims")
    types: msgspec.Raw = msgspec.field(default=ABSENT, name="Input type")
    values: msgspec.Raw = msgspec.field(default=ABSENT, name="Concrete Inputs")
    # The record of a collective has these. They may be of any type, so that an odd one never costs the event.
    collective: Any = msgspec.field(default=None, name="Collective name")
    dtype: Any = None
    input_elements: Any = msgspec.field(default=None, name="In msg nelems")
    output_elements: Any = msgspec.field(default=None, name="Out msg nelems")
    group_name: Any = msgspec.field(default=None, name="Process Group Name")
    group_description: Any = msgspec.field(default=None, name="Process Group Description")
    group_ranks: Any = msgspec.field(default=None, name="Process Group Ranks")
    group_size: Any = msgspec.field(default=None, name="Group size")
    source: Any = msgspec.field(default=None, name="Src Rank")
    destination: Any = msgspec.field(default=None, name="Dst Rank")
    sequence: Any = msgspec.field(default=None, name="Seq")
    group_rank: Any = msgspec.field(default=None, name="Rank")
    # An operator that autograd saw has these.
    sequence_number: Any = msgspec.field(default=None, name="Sequence number")
    forward_thread: Any = msgspec.field(default=None, name="Fwd thread id")
    # The record of a wait for an event has these.
    event_stream: Any = msgspec.field(default=None, name="wait_on_stream")
    event_link: Any = msgspec.field(default=None, name="wait_on_cuda_event_record_corr_id")
    # A tool that merges files may add the first to every event, and write a rank into a process's name or labels.
    rank: Any = None
    name: Any = None
    labels: Any = None


class Event(msgspec.Struct, Generic[Microseconds], gc=False):
    ph: str
    """Its phase, which is X for an event with a start and a duration."""
    cat: str | None = None
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: Microseconds | None = None
    dur: Microseconds | None = None
    args: Args = Args()
