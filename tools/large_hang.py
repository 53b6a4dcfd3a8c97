"""The Flight Recorder's dumps of a job of any size that one rank holds. `large_live_jobs.py` writes them."""

from __future__ import annotations

import functools
import math
from collections import Counter
from typing import Any

_LAYERS = 8
_WORLD, _TENSOR, _DATA = "default_pg", "TENSOR_MODEL_PARALLEL_GROUP", "DATA_PARALLEL_GROUP"
_PIPELINE = "PIPELINE_MODEL_PARALLEL_GROUP"


class Hang:
    """A TP x DP x PP job whose culprit has stopped after the first collective of its forward pass."""

    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._tensor = math.gcd(ranks, 8)
        self._stages = max(size for size in range(1, 17) if ranks // self._tensor % size == 0)
        self._per_stage = ranks // self._stages
        self.culprit = ranks * 5 // 8

    def groups(self, rank: int) -> dict[str, range]:
        in_tensor, in_stage = rank % self._tensor, rank % self._per_stage
        return {
            _WORLD: range(self._ranks),
            _TENSOR: range(rank - in_tensor, rank - in_tensor + self._tensor),
            _DATA: range(rank - in_stage + in_tensor, rank - in_stage + self._per_stage, self._tensor),
            _PIPELINE: range(in_stage, self._ranks, self._per_stage),
        }

    def names(self, rank: int) -> dict[str, str]:
        groups = self.groups(rank).items()
        return {kind: str(index * self._ranks + members[0]) for index, (kind, members) in enumerate(groups)}

    def dump(self, rank: int, entries: int) -> dict[str, Any]:
        forward, backward = self._passes(rank // self._per_stage)
        step = [*forward, *backward, (_DATA, "_reduce_scatter_base"), (_WORLD, "all_reduce")]
        finished = self._finished_calls(rank, forward, backward)
        whole_steps = entries // (2 * _LAYERS) + 1
        calls = step * whole_steps + (step[:finished] if rank == self.culprit else step)
        finished += len(step) * whole_steps

        names = self.names(rank)
        ids = {kind: index for index, kind in enumerate(names)}
        enqueued: Counter[str] = Counter()
        completed = dict.fromkeys(names, -1)
        listed = []
        for index, (kind, operation) in enumerate(calls):
            enqueued[kind] += 1
            if index < finished:
                completed[kind] = enqueued[kind]
            entry = _entry(index, operation, enqueued[kind], is_finished=index < finished)
            listed.append(entry | {"pg_id": ids[kind], "process_group": (names[kind], kind)})
        return {
            "version": "2.10",
            "pg_config": {
                names[kind]: {"name": names[kind], "desc": kind, "ranks": _listed(members)}
                for kind, members in self.groups(rank).items()
            },
            "pg_status": {
                str(ids[kind]): {"last_enqueued_collective": enqueued[kind], "last_completed_collective": number}
                for kind, number in completed.items()
            },
            "entries": listed[-max(entries, len(step)) :],
        }

    def _passes(self, stage: int) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
        def message(pattern: str, other: int) -> list[tuple[str, str]]:
            return [(_PIPELINE, pattern.format(stage, other))] if 0 <= other < self._stages else []

        layers = [(_TENSOR, "all_reduce")] * _LAYERS
        forward = message("recv {}<-{}", stage - 1) + layers + message("send {}->{}", stage + 1)
        backward = message("recv {}<-{}", stage + 1) + layers + message("send {}->{}", stage - 1)
        return forward, backward

    def _finished_calls(self, rank: int, forward: list[tuple[str, str]], backward: list[tuple[str, str]]) -> int:
        """Of the last step. The other replicas get as far as their gradients."""
        stage, in_stage = divmod(rank, self._per_stage)
        culprits_stage, culprit_in_stage = divmod(self.culprit, self._per_stage)
        if in_stage // self._tensor != culprit_in_stage // self._tensor:
            return len(forward) + len(backward)
        if stage == culprits_stage:
            return forward.index((_TENSOR, "all_reduce")) + 1
        return len(forward) if stage < culprits_stage else 0


def _entry(index: int, operation: str, number: int, is_finished: bool) -> dict[str, Any]:
    is_message = " " in operation
    return {
        "record_id": index,
        "collective_seq_id": 0 if is_message else number,
        "p2p_seq_id": number if is_message else 0,
        "op_id": number,
        "is_p2p": is_message,
        "profiling_name": f"nccl:{operation}",
        "input_sizes": [[4096, 1, 8192]],
        "input_dtypes": ["BFloat16"],
        "output_sizes": [[4096, 1, 8192]],
        "output_dtypes": ["BFloat16"],
        "state": "completed" if is_finished else "scheduled",
        "retired": is_finished,
        "thread_id": "140377174850432",
        "thread_name": "python3",
        "time_created_ns": 1_800_000_000 * 10**9 + index * 10**6,
        "time_discovered_started_ns": 0,
        "time_discovered_completed_ns": 0,
        "timeout_ms": 600_000,
    }


@functools.cache
def _listed(members: range) -> str:
    return str(list(members))
