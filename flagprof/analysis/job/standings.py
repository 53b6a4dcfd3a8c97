"""The answer of `flagprof ranks`. The fields of these records, in this order, are the command's JSON."""

from __future__ import annotations

from dataclasses import dataclass, field

from flagprof.enums import StrEnum


class Cause(StrEnum):
    """Why a rank is late."""

    COMPUTE = "compute"
    """Its kernels take longer than its peers' do."""
    INPUT = "input"
    """It waits longer for its data."""
    HOST = "host"
    """Something else on the host holds it up."""


@dataclass
class Standing:
    """One rank against its peers. Times are means for a step, and None where they were not recorded."""

    rank: int
    host: str | None
    group: str
    """The numbers of its peers and its own, as in `0-3,8`."""
    steps: int
    late_steps: int
    late_ns: float
    """How much less it waits than its peers do."""
    wall_ns: float
    wait_ns: float | None = None
    """Its time in collectives, less `transfer_ns`."""
    transfer_ns: float | None = None
    """The least that any of the group spent in collectives, which stands for the time to move the data."""
    compute_ns: float | None = None
    input_ns: float | None = None
    cause: Cause | None = None
    """None unless the rank is a straggler."""


@dataclass
class Comparison:
    stragglers: list[Standing] = field(default_factory=list)
    ranks: list[Standing] = field(default_factory=list)
    conclusive: bool = False
    """Whether some ranks could be compared over two steps or more."""
    unseen_ranks: int = 0
    """How many of the job's ranks have no trace here. A wait for one of them looks like transfer."""
    uncompared_ranks: list[int] = field(default_factory=list)
    """The ranks with a trace but no peer, or no usable step. A wait for them looks like transfer too."""
    remarks: list[str] = field(default_factory=list)
    """Long waits that make no rank a straggler."""
    warnings: list[str] = field(default_factory=list)
    watched: list[Standing] = field(default_factory=list)
    """The ranks' standings over the steps that were only watched."""

    def add(self, standing: Standing) -> None:
        self.ranks.append(standing)
        if standing.cause is not None:
            self.stragglers.append(standing)
