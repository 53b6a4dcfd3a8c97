"""How often `ranks` names the planted fault of a simulated 3D job, and how often it names anything in a healthy one."""

from __future__ import annotations

import argparse
import sys
from dataclasses import astuple, replace
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import trials

from simulation import Noise

FIRST_SEED = 10_000
"""The tests use the seeds below it."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=600, help="how many faulty jobs, and how many healthy ones")
    parser.add_argument("--noise", type=float, default=1, help="a factor on all the noise")
    args = parser.parse_args()

    noise = Noise(*(args.noise * value for value in astuple(Noise())))
    named = dict.fromkeys(trials.FAULTS, 0)
    false_alarms = 0
    for index in range(args.jobs):
        healthy = replace(trials.healthy_job(FIRST_SEED + index), noise=noise)
        false_alarms += bool(trials.findings(trials.ask(healthy)))
        fault = trials.FAULTS[index % len(trials.FAULTS)]
        faulty, right = trials.with_fault(healthy, fault)
        named[fault] += trials.findings(trials.ask(faulty)) == {right}
    print(f"The fault, and nothing else, is named in {sum(named.values())} of {args.jobs} faulty jobs: {named}")
    print(f"Something is named in {false_alarms} of {args.jobs} healthy jobs.")


if __name__ == "__main__":
    main()
