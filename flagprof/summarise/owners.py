"""The ranges that work can be charged to: modules' and users'. Repeated ones are folded under one name."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flagprof.model.annotations import COLLECTION_PATTERN, MODULE_PREFIX, SITE_PREFIX
from flagprof.model.charges import TORCH_MODULE_PREFIX
from flagprof.model.collectives import COLLECTIVE_PREFIX, MICROBATCH_PATTERN, SERIES_PREFIX, WAIT_NAME
from flagprof.model.events import NONE, Events, Integers, Strings, Trace, ends
from flagprof.model.intervals import parents
from flagprof.model.timeline import Timeline

_WHOLE_MODEL = "(model)"
_OWN_MODULE = re.compile(f"^{re.escape(MODULE_PREFIX)}")
_TORCH_MODULE = re.compile(f"^{re.escape(TORCH_MODULE_PREFIX)}")
_INDEX_IN_PATH = re.compile(r"(?<![^.])[0-9]+(?![^.])")
_INSTANCE = re.compile(r"_[0-9]+$")
_NUMBER = re.compile(r"[0-9]+(?![0-9A-Za-z])")
_PREFIXES_OF_NO_USER = (
    MODULE_PREFIX,
    TORCH_MODULE_PREFIX,
    COLLECTIVE_PREFIX,
    SERIES_PREFIX,
    SITE_PREFIX,
    WAIT_NAME,
    "ProfilerStep#",
    "flagprof_window",
    "nccl:",
    "gloo:",
)
_OF_NO_USER = re.compile(
    "|".join(
        [
            *(f"^{re.escape(prefix)}" for prefix in _PREFIXES_OF_NO_USER),
            COLLECTION_PATTERN,
            MICROBATCH_PATTERN.pattern,
            "^nccl[A-Z]",
        ]
    )
)


@dataclass
class Owners:
    ranges: Events
    name_of_range: Integers
    """Indexes into `names`."""
    names: list[str]


def modules(timeline: Timeline) -> Owners:
    """flagprof's own ranges, which have the modules' names. Failing those, torch's, which have their classes."""
    trace = timeline.trace
    own = trace.ranges[trace.named(trace.ranges, _OWN_MODULE)]
    if len(own):
        return _named_by(_folded_path, own, trace)
    return _nested_classes(trace.ranges[trace.named(trace.ranges, _TORCH_MODULE)], trace)


def user_ranges(timeline: Timeline) -> Owners:
    """All ranges but those of steps, of modules, and of flagprof's and the libraries' own bookkeeping."""
    trace = timeline.trace
    ranges = trace.ranges[~trace.named(trace.ranges, _OF_NO_USER) & (trace.ranges["duration_ns"] > 0)]
    step_kinds = {mark.kind for mark in timeline.marks}
    step_names = [
        name for name in trace.name_indexes(ranges) if re.sub(r"\d+", "N", trace.strings[name].strip()) in step_kinds
    ]
    is_step = np.isin(ranges["name"], step_names)
    if "" in step_kinds:  # These marks do not say what they were made from.
        is_step |= np.isin(ranges["start_ns"], timeline.starts) & np.isin(ends(ranges), timeline.ends)
    return _named_by(lambda name: _NUMBER.sub("*", name), ranges[~is_step], trace)


def _folded_path(range_name: str) -> str:
    return _INDEX_IN_PATH.sub("*", range_name.removeprefix(MODULE_PREFIX)) or _WHOLE_MODEL


def _named_by(fold: Callable[[str], str], ranges: Events, trace: Trace) -> Owners:
    names = Strings()
    distinct, position = np.unique(ranges["name"], return_inverse=True)
    folded = np.array([names[fold(trace.strings[name])] for name in distinct.tolist()], np.int64)
    return Owners(ranges, folded[position], list(names))


def _nested_classes(ranges: Events, trace: Trace) -> Owners:
    """Each is named by the classes of the modules that called it, as in `GPT/Block/Linear`."""
    ranges = ranges[np.lexsort((-ranges["duration_ns"], ranges["start_ns"]))]  # Each after those that hold it.
    paths: list[str] = []
    path_of_instance: dict[str, str] = {}
    for name, parent in zip(ranges["name"].tolist(), parents(ranges).tolist(), strict=True):
        instance = trace.strings[name].removeprefix(TORCH_MODULE_PREFIX)
        class_name = _INSTANCE.sub("", instance)
        if parent == NONE:  # A layer that is recomputed in the backward pass is called from outside its model.
            paths.append(path_of_instance.get(instance, class_name))
        else:
            paths.append(f"{paths[parent]}/{class_name}")
        if instance != class_name:
            path_of_instance[instance] = paths[-1]
    names = Strings()
    name_of_range = np.array([names[path] for path in paths], np.int64)
    return Owners(ranges, name_of_range, list(names))
