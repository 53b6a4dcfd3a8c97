"""`flagprof status` as a text file for Prometheus's node exporter. A figure that is not known has no line."""

from __future__ import annotations

from collections.abc import Iterable

from prometheus_client import Metric, generate_latest

from flagprof.analysis.hang.status import State, Status


class _Gauges:
    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._metrics: list[Metric] = []

    def add(self, name: str, meaning: str, values: Iterable[tuple[dict[str, str], float | None]]) -> None:
        gauge = Metric(f"flagprof_{name}", meaning, "gauge")
        for labels, value in values:
            if value is not None:
                gauge.add_sample(gauge.name, {"run": self._run_id} | labels, value)
        if gauge.samples:
            self._metrics.append(gauge)

    def collect(self) -> list[Metric]:
        return self._metrics


def text_file(status: Status) -> str:
    gauges = _Gauges(status.run_id or "")
    add = gauges.add
    add("state", "1 for the job's state.", [({"state": each.value}, each is status.state) for each in State])
    add("can_tell", "0 where a stall could have gone unseen.", [({}, status.can_tell)])
    add("step", "The step of the rank that is furthest behind.", [({}, status.step)])
    add("step_seconds", "The median of the recent steps, with their gaps.", [({}, _seconds(status.step_ns))])
    add("steps_per_second", "The rate of the recent steps.", [({}, status.steps_per_s)])
    shares = {"steps": status.step_share, **status.outside_shares}
    add("time_ratio", "Where the job's time has gone.", [({"part": part}, share) for part, share in shares.items()])

    ranks = [({"rank": str(rank.rank), "host": _as_utf8(rank.host or "")}, rank) for rank in status.ranks]
    add("rank_step", "The step that is running or comes next.", [(labels, rank.step) for labels, rank in ranks])
    add("rank_age_seconds", "The time since a step.", [(labels, _seconds(rank.age_ns)) for labels, rank in ranks])
    add("rank_stalls", "How often the rank has stalled.", [(labels, rank.stalls) for labels, rank in ranks])
    add("rank_peak_host_bytes", "Peak resident memory.", [(labels, rank.peak_host_bytes) for labels, rank in ranks])
    add("rank_peak_device_bytes", "Peak GPU memory.", [(labels, rank.peak_device_bytes) for labels, rank in ranks])

    hosts = {rank.rank: labels["host"] for labels, rank in ranks}
    culprits = set(status.culprits)
    add(
        "rank_culprit",
        "1 for a rank that holds a stalled job.",
        [
            ({"rank": str(rank), "host": hosts.get(rank, "")}, rank in culprits)
            for rank in sorted(culprits | set(hosts))
        ],
    )
    return generate_latest(gauges).decode()


def _seconds(time_ns: int | None) -> float | None:
    return None if time_ns is None else time_ns / 1e9


def _as_utf8(text: str) -> str:
    return text.encode(errors="replace").decode()
