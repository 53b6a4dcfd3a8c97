"""How often `diff` cries wolf, and the smallest effect that it finds, in a seeded simulation with three runs a side."""

from __future__ import annotations

import random

from flagprof.analysis.diff.compare import Thresholds, diff
from flagprof.model.summary import Rank, Run, Source, Step

RUNS, STEPS = 3, 6
NOISE = {
    "quiet": {"kernel_ns": (0.001, 0.001), "wall_ns": (0.015, 0.015)},
    "usual": {"kernel_ns": (0.005, 0.005), "wall_ns": (0.03, 0.03)},
    "noisy": {"kernel_ns": (0.05, 0.05), "wall_ns": (0.08, 0.08)},
    "drifting": {"kernel_ns": (0.01, 0.1), "wall_ns": (0.01, 0.2)},
}
"""Each time's relative standard deviation within a run, and between runs."""


def simulate(rng: random.Random, noise: str, effect: float) -> list[Run]:
    runs = []
    for _ in range(RUNS):
        level = {name: (1 + effect) * rng.gauss(1e8, 1e8 * between) for name, (_, between) in NOISE[noise].items()}
        steps = []
        for number in range(STEPS):
            kernel_ns, wall_ns = (
                round(rng.gauss(level[name], 1e8 * within)) for name, (within, _) in NOISE[noise].items()
            )
            steps.append(Step(number, wall_ns, wall_ns, kernels=600, kernel_ns=kernel_ns))
        runs.append(Run("simulated", [Rank(Source("simulated"), rank=0, kernels=600 * STEPS, steps=steps)]))
    return runs


def rate(noise: str, effect: float, trials: int, metric: str | None = None) -> float:
    """The share of trials that end in an alarm: of one metric, or else overall, in either direction."""
    rng = random.Random(0)
    results = (diff(simulate(rng, noise, 0), simulate(rng, noise, effect), Thresholds()) for _ in range(trials))
    verdicts = [result.metrics[metric].verdict if metric else result.verdict for result in results]
    return sum(verdict in ("regression", "improvement") for verdict in verdicts) / trials


def main() -> None:
    effects = (0.011, 0.015, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1.0)
    for noise in NOISE:
        kernel, wall = (
            next((f"{effect:.1%}" for effect in effects if rate(noise, effect, 300, metric) >= 0.8), "over 100%")
            for metric in NOISE[noise]
        )
        print(
            f"{noise}: false alarms {rate(noise, 0, 4000):.1%}; found 4 times in 5: kernel time {kernel}, wall {wall}"
        )


if __name__ == "__main__":
    main()
