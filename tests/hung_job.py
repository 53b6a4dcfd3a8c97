"""A simulation of a parallel job over NCCL, written as the Flight Recorder's dumps. It knows nothing of `status`.

Each host enqueues calls until it must wait for its GPU, and each GPU runs them in order. A call ends on all its members
at once, when it is the next on each.
"""

import itertools
import json
import pickle
from pathlib import Path
from typing import NamedTuple

STEPS = 6


class Call(NamedTuple):
    group: tuple
    description: str
    name: str
    ranks: tuple
    """Those that take part."""
    blocks: bool = False
    """The host waits for it."""


class Job:
    def __init__(self, tensor=2, pipeline=2, data=2):
        self.size = tensor * pipeline * data
        self._sizes = tensor, data, pipeline
        self.calls = {rank: self._one_step(rank) * STEPS for rank in range(self.size)}
        self.host_stops_at = {}
        self.gpu_stops_at = {}

    @property
    def step_length(self):
        return {rank: len(calls) // STEPS for rank, calls in self.calls.items()}

    def _along(self, rank, axis):
        stride = [1, self._sizes[0], self._sizes[0] * self._sizes[1]][axis]
        first = rank - (rank // stride % self._sizes[axis]) * stride
        return tuple(first + index * stride for index in range(self._sizes[axis]))

    def _one_step(self, rank):
        tensor, data, stages = (self._along(rank, axis) for axis in range(3))
        stage = stages.index(rank)

        def message(verb, other):
            if not 0 <= other < len(stages):
                return []
            name = f"send {stage}->{other}" if verb == "send" else f"recv {stage}<-{other}"
            return [Call(stages, "PIPELINE_MODEL_PARALLEL_GROUP", name, tuple(sorted((rank, stages[other]))))]

        layers = [Call(tensor, "TENSOR_MODEL_PARALLEL_GROUP", "all_reduce", tensor)] * 3 * (len(tensor) > 1)
        forward = message("recv", stage - 1) + layers + message("send", stage + 1)
        backward = message("recv", stage + 1) + layers + message("send", stage - 1)
        world = tuple(range(self.size))
        gradients = [Call(data, "DATA_PARALLEL_GROUP", "_reduce_scatter_base", data)] * (len(data) > 1)
        return forward + backward + gradients + [Call(world, "default_pg", "all_reduce", world, blocks=True)]

    def _run(self):
        """How many calls each rank has enqueued, and how many have ended, once nothing moves."""
        ended = dict.fromkeys(self.calls, 0)
        while True:
            enqueued = {rank: self._enqueued(rank, ended[rank]) for rank in self.calls}
            ready = {
                rank: calls[ended[rank]]
                for rank, calls in self.calls.items()
                if ended[rank] < enqueued[rank] and ended[rank] <= self.gpu_stops_at.get(rank, len(calls))
            }
            met = [
                rank
                for rank, call in ready.items()
                if all(other in ready and ready[other].ranks == call.ranks for other in call.ranks)
                and all(ready[other].description == call.description for other in call.ranks)
            ]
            for rank in met:
                if ended[rank] == self.gpu_stops_at.get(rank):  # It has done its part, and never reports the end.
                    self.gpu_stops_at[rank] = -1
                else:
                    ended[rank] += 1
            if not met:
                return enqueued, ended

    def _enqueued(self, rank, ended):
        calls = self.calls[rank]
        blocking = next((index + 1 for index in range(ended, len(calls)) if calls[index].blocks), len(calls))
        return min(blocking, self.host_stops_at.get(rank, len(calls)))

    def dumps(self, only_unfinished=False):
        enqueued, ended = self._run()
        every_group = sorted({(call.description, call.group) for calls in self.calls.values() for call in calls})
        names = {group: str(number) for number, group in enumerate(every_group)}
        return {
            rank: _dump(calls, enqueued[rank], ended[rank], names, only_unfinished)
            for rank, calls in self.calls.items()
        }


def _dump(calls, enqueued, ended, names, only_unfinished):
    groups = sorted({(call.description, call.group) for call in calls})
    counters = {group: itertools.count(1) for group in groups}
    status, entries = {}, []
    for index, call in enumerate(calls[:enqueued]):
        group = call.description, call.group
        number = next(counters[group])
        is_message = " " in call.name
        own = status.setdefault(str(groups.index(group)), {"last_completed_collective": -1})
        own["last_enqueued_collective"] = number
        if index < ended:
            own["last_completed_collective"] = number
        if index >= ended or not only_unfinished:
            entries.append(
                {
                    "pg_id": groups.index(group),
                    "process_group": (names[group], call.description),
                    "collective_seq_id": 0 if is_message else number,
                    "p2p_seq_id": number if is_message else 0,
                    "is_p2p": is_message,
                    "profiling_name": f"nccl:{call.name}",
                    "input_sizes": [[8]],
                    "input_dtypes": ["Float"],
                    "state": "completed" if index < ended else "scheduled",
                    "retired": index < ended,
                }
            )
    config = {names[group]: {"name": names[group], "desc": group[0], "ranks": str(list(group[1]))} for group in groups}
    return {"version": "2.10", "pg_config": config, "pg_status": status, "entries": entries}


def write(dumps, folder="dumps", as_json=False):
    Path(folder).mkdir(exist_ok=True)
    for rank, dump in dumps.items():
        data = json.dumps(dump).encode() if as_json else pickle.dumps(dump, protocol=2)
        Path(folder, f"trace_{rank}").write_bytes(data)
    return folder
