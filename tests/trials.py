"""Random 3D jobs, healthy or with one fault, and whether `flagprof ranks` says the right thing of each."""

import random
import tempfile
from dataclasses import replace

import flagprof
from simulation import Job

LAYOUTS = [(2, 2, 2), (1, 4, 2), (2, 4, 1), (1, 4, 1), (1, 2, 4), (2, 3, 2)]
"""Tensor, pipeline and data."""
FAULTS = ["compute", "host", "input", "stage", "uneven", "pauses"]


def healthy_job(seed):
    rng = random.Random(seed)
    return Job(*rng.choice(LAYOUTS), microbatches=rng.choice([4, 6, 8]), steps=rng.randint(3, 6), seed=seed)


def ask(job):
    with tempfile.TemporaryDirectory() as folder:
        return flagprof.ranks(job.write(folder), no_cache=True)


def findings(answer):
    """Everything that an answer names."""
    found = {(each["cause"], each["rank"]) for each in answer["stragglers"]}
    if answer["slow_stage"] is not None:
        found.add(("stage", answer["slow_stage"]))
    for name, key in (("uneven", "uneven_work"), ("pauses", "pauses"), ("unrecorded", "unrecorded_source")):
        if answer[key]:
            found.add((name, None))
    return found


def with_fault(job, fault):
    """The job with a fault that costs its rank 15 to 50% of a step, and the right finding."""
    rng = random.Random(f"{job.seed} {fault}")
    if job.data == 1 and fault == "uneven":
        job = replace(job, tensor=1, data=2)
    cost_us = rng.uniform(0.15, 0.5) * job.step_us
    factor = 1 + cost_us / job.work_us
    rank = rng.randrange(job.world_size)
    stage = rank // (job.tensor * job.data)
    each_microbatch_us = round(cost_us / job.microbatches)
    if fault == "compute":
        right = "compute", rank
        if job.tensor == job.data == 1 and stage in (0, job.pipeline - 1):  # No other rank does its work.
            right = "stage", stage
        return replace(job, slower={rank: factor}), right
    if fault == "host":
        return replace(job, sleeps={rank: each_microbatch_us}), ("host", rank)
    if fault == "input":
        return replace(job, loads={rank: each_microbatch_us}), ("input", rank)
    if fault == "stage":
        return replace(job, layers={stage: rng.choice([3, 4])}), ("stage", stage)
    if fault == "uneven":
        first = rng.randrange(job.data)
        moves = rng.random() < 0.5
        lengths = {(step, (first + step * moves) % job.data): factor for step in range(job.steps)}
        return replace(job, lengths=lengths), ("uneven", None)
    paused = rng.sample(range(job.world_size), 3)
    pauses = {(step, paused[step % 3]): round(cost_us) for step in range(job.steps)}
    return replace(job, pauses=pauses), ("pauses", None)


def names_the_culprit(seed):
    """Whether the answer is the planted fault, and nothing else."""
    job, right = with_fault(healthy_job(seed), FAULTS[seed % len(FAULTS)])
    return findings(ask(job)) == {right}


def names_someone(seed):
    return bool(findings(ask(healthy_job(seed))))
