"""Whether a rank has the same place in the jobs of both sides, and which stage that is."""

from __future__ import annotations

from collections.abc import Sequence

from flagprof.analysis.job.layout import stages_of
from flagprof.model.groups import AXES
from flagprof.model.summary import Run

OTHER_LAYOUT = (
    "The runs may not be comparable: they spread the job over the ranks differently, "
    "so a rank's work is not the same on both sides."
)


def have_one_size(runs: Sequence[Run]) -> bool:
    return len({rank.world_size for run in runs for rank in run.ranks} - {None}) <= 1


def have_one_layout(runs: Sequence[Run]) -> bool:
    """Whether nothing shows that their layouts differ. An old baseline does not say what its layout is."""
    ranks = [rank for run in runs for rank in run.ranks]
    if any(len({rank.place.layout.get(axis) for rank in ranks} - {None}) > 1 for axis in AXES):
        return False
    stage_of: dict[int, int] = {}
    for run in runs:
        for number, stage in stages_of(run.ranks).items():
            if stage_of.setdefault(number, stage) != stage:
                return False
    return True


def ranks_by_stage(runs: Sequence[Run], compared: Sequence[int | None]) -> dict[int, list[int]]:
    """For runs of one layout. Empty unless the stage of every compared rank is known, and there are several."""
    stage_of: dict[int, int] = {}
    for run in runs:
        stage_of |= stages_of(run.ranks)
    stages: dict[int, list[int]] = {}
    for rank in dict.fromkeys(compared):
        if rank is None or rank not in stage_of:
            return {}
        stages.setdefault(stage_of[rank], []).append(rank)
    return dict(sorted(stages.items())) if len(stages) > 1 else {}
