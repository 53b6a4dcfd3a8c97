"""How often `diff` cries wolf, and the smallest effect that it finds, in a seeded simulation with three runs a side."""

from __future__ import annotations

import random
from typing import NamedTuple

from flagprof.analysis.diff.compare import diff
from flagprof.analysis.diff.metrics import MetricName, Thresholds
from flagprof.model.groups import Kind, Place
from flagprof.model.step import Step
from flagprof.model.summary import Rank, Run, Source

RUNS = 3
STEPS = 6
STAGES = 4
KERNELS = 600
MEAN_NS = 1e8
EFFECTS = (0.011, 0.015, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1.0)
POWER = 0.8
"""An effect counts as found where this share of the trials ends in an alarm."""
TRIALS_FOR_AN_EFFECT = 300
TRIALS_FOR_FALSE_ALARMS = 4000


class Spread(NamedTuple):
    """A time's relative standard deviations."""

    within_run: float
    between_runs: float


class Noise(NamedTuple):
    kernel: Spread
    wall: Spread


NOISE = {
    "quiet": Noise(kernel=Spread(0.001, 0.001), wall=Spread(0.015, 0.015)),
    "usual": Noise(kernel=Spread(0.005, 0.005), wall=Spread(0.03, 0.03)),
    "noisy": Noise(kernel=Spread(0.05, 0.05), wall=Spread(0.08, 0.08)),
    "drifting": Noise(kernel=Spread(0.01, 0.1), wall=Spread(0.01, 0.2)),
}


def simulate(rng: random.Random, noise: Noise, effect: float, stages: int = 1) -> Run:
    """One run whose times are longer by the share `effect`. In a pipeline, only the first stage's kernels are."""
    first = simulate_rank(rng, noise, effect, wall_effect=effect if stages == 1 else 0)
    ranks = [first, *(simulate_rank(rng, noise, effect=0, wall_effect=0) for _ in range(1, stages))]
    for stage, rank in enumerate(ranks):
        rank.rank = stage
        rank.place = Place({Kind.PIPELINE: stage}, {Kind.PIPELINE: stages})
        for step, of_first in zip(rank.steps, first.steps, strict=True):
            step.wall_ns = of_first.wall_ns  # The stages wait for each other.
    return Run("simulated", ranks)


def simulate_rank(rng: random.Random, noise: Noise, effect: float, wall_effect: float) -> Rank:
    mean_kernel_ns = (1 + effect) * rng.gauss(MEAN_NS, MEAN_NS * noise.kernel.between_runs)
    mean_wall_ns = (1 + wall_effect) * rng.gauss(MEAN_NS, MEAN_NS * noise.wall.between_runs)
    steps = []
    for number in range(STEPS):
        kernel_ns = round(rng.gauss(mean_kernel_ns, MEAN_NS * noise.kernel.within_run))
        wall_ns = round(rng.gauss(mean_wall_ns, MEAN_NS * noise.wall.within_run))
        steps.append(Step(number, host_ns=wall_ns, wall_ns=wall_ns, kernels=KERNELS, kernel_ns=kernel_ns))
    return Rank(Source("simulated"), kernels=KERNELS * STEPS, steps=steps)


def rate(noise: str, effect: float, trials: int, metric: MetricName | None = None, stages: int = 1) -> float:
    """The share of trials that end in an alarm, in either direction: of one metric, or else overall."""
    rng = random.Random(0)
    alarms = 0
    for _ in range(trials):
        base = [simulate(rng, NOISE[noise], effect=0, stages=stages) for _ in range(RUNS)]
        new = [simulate(rng, NOISE[noise], effect, stages) for _ in range(RUNS)]
        result = diff(base, new, Thresholds())
        verdict = result.verdict if metric is None else result.metrics[metric].verdict
        if verdict.is_change:
            alarms += 1
    return alarms / trials


def smallest_effect_found(noise: str, metric: MetricName, stages: int = 1) -> str:
    for effect in EFFECTS:
        if rate(noise, effect, TRIALS_FOR_AN_EFFECT, metric, stages) >= POWER:
            return f"{effect:.1%}"
    return f"over {max(EFFECTS):.0%}"


def main() -> None:
    for noise in NOISE:
        false_alarms = rate(noise, effect=0, trials=TRIALS_FOR_FALSE_ALARMS)
        kernel = smallest_effect_found(noise, MetricName.KERNEL_NS)
        wall = smallest_effect_found(noise, MetricName.WALL_NS)
        print(f"{noise}: false alarms {false_alarms:.1%}; found 4 times in 5: kernel time {kernel}, wall {wall}")
    for noise in NOISE:
        false_alarms = rate(noise, effect=0, trials=TRIALS_FOR_FALSE_ALARMS, stages=STAGES)
        kernel = smallest_effect_found(noise, MetricName.KERNEL_NS, STAGES)
        print(f"{noise}, {STAGES} stages: false alarms {false_alarms:.1%}; found 4 times in 5 in one stage: {kernel}")


if __name__ == "__main__":
    main()
