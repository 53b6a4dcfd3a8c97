"""Check collectives and blame against unedited Megatron-LM over NCCL, with every rank on one real GPU.

    python tools/parallel_acceptance.py /path/to/Megatron-LM [--out DIR] [--more] [--jobs NAME ...] [--record-only]
    python tools/parallel_acceptance.py --check-only DIR

TP2 x PP2 x DP2 and PP4 each run under torch and under cupti, with default settings, and once with operators.
- The calls and bytes of each kind of group and operation equal those that torch itself records with operators.
- Every collective is matched with its other members.
- One rank sleeps before each layer in the second of three windows. It is named there, and nobody in the other two.
- In a PP4 job whose last stage has four times the layers, that stage is named.

The ranks take turns on the GPU, so the structure is real and the times are not a cluster's.
"""

from __future__ import annotations

import argparse
import functools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shared_gpu import Plant, SharedJob, run_in_order

from workloads import FLAGPROF, Bench

WINDOWS = (range(4, 7), range(9, 12), range(14, 17))
PLANTED = WINDOWS[1]
RANKS_AT_ONCE = 24
"""How many are started together. Lower it if the GPU runs out of memory."""
SHAPES = "pytorch_profiler_collect_shapes=true"
# The vocabulary is small, or its layer would make the last stage a slow one.
MODEL = (
    "train.model.hidden_size=1024",
    "train.model.num_attention_heads=8",
    "train.model.seq_length=1024",
    "train.model.micro_batch_size=2",
    "train.data.tokenizer.vocab_size=1023",
    "train.model.profile_ranks=all",
)


@dataclass(frozen=True)
class Job:
    ranks: int
    overrides: tuple[str, ...]
    windows: Sequence[range] = WINDOWS[:1]
    plant: Plant | None = None
    slow_stage: int | None = None
    same_bytes_as: str | None = None

    def plus(self, *overrides: str, **changes: Any) -> Job:
        return replace(self, overrides=(*self.overrides, *overrides), **changes)


def megatron(ranks: int, layers: int, microbatches: int, replicas: int = 1, **flags: object) -> Job:
    sizes = f"train.model.num_layers={layers}", f"train.model.global_batch_size={2 * microbatches * replicas}"
    return Job(ranks, (*MODEL, *sizes, *(f"+train.system.{flag}={value}" for flag, value in flags.items())))


def usual_jobs() -> dict[str, Job]:
    sizes = {"tensor_model_parallel_size": 2, "pipeline_model_parallel_size": 2}
    three_axes = megatron(8, layers=4, microbatches=4, replicas=2, use_distributed_optimizer=True, **sizes)
    pipeline = megatron(4, layers=8, microbatches=6, pipeline_model_parallel_size=4)
    uneven = megatron(4, layers=14, microbatches=6, pipeline_model_parallel_size=4, decoder_last_pipeline_num_layers=8)
    jobs = {}
    for name, job, plant in (
        ("tp2_pp2_dp2", three_axes, Plant(5, list(PLANTED), sleep_s=0.1)),
        ("pp4", pipeline, Plant(2, list(PLANTED), sleep_s=0.04)),
    ):
        reference = f"{name}-operators"
        for profiler in ("torch", "cupti"):
            jobs[f"{name}-{profiler}"] = job.plus(
                f"profiler={profiler}", windows=WINDOWS, plant=plant, same_bytes_as=reference
            )
        jobs[reference] = job.plus(SHAPES)
    for profiler in ("torch", "cupti"):
        jobs[f"pp4_uneven-{profiler}"] = uneven.plus(f"profiler={profiler}", slow_stage=3)
    return jobs


def more_jobs() -> dict[str, Job]:
    """An interleaved pipeline, plain data parallelism, experts, and PP4 under nsys, which needs its importer too."""
    chunks = {"pipeline_model_parallel_size": 4, "num_layers_per_virtual_pipeline_stage": 1}
    overlapped = {"use_distributed_optimizer": True, "overlap_grad_reduce": True}
    experts = {"num_experts": 4, "expert_model_parallel_size": 4, "moe_token_dispatcher_type": "alltoall"}
    moe = megatron(4, layers=2, microbatches=1, replicas=4, disable_bias_linear=True, ffn_hidden_size=1024, **experts)
    pipeline = usual_jobs()["pp4-operators"]
    without_shapes = tuple(each for each in pipeline.overrides if each != SHAPES)
    return {
        "pp4_interleaved-cupti": megatron(4, layers=8, microbatches=8, **chunks).plus("profiler=cupti"),
        "dp4-torch": megatron(4, layers=2, microbatches=2, replicas=4, **overlapped),
        "moe_ep4-torch": moe,
        "pp4-nsys": Job(4, (*without_shapes, "profiler=nsys"), same_bytes_as="pp4-operators"),
    }


def batches(jobs: dict[str, Job]) -> Iterator[dict[str, Job]]:
    batch: dict[str, Job] = {}
    for name, job in jobs.items():
        if sum(each.ranks for each in batch.values()) + job.ranks > RANKS_AT_ONCE:
            yield batch
            batch = {}
        batch[name] = job
    yield batch


def record(bench: Bench, jobs: dict[str, Job]) -> None:
    def train(name: str, shared: list[str]) -> None:
        first, *later = windows = jobs[name].windows
        steps = [f"profile_step_start={first.start}", f"profile_step_end={first.stop}"]
        if later:
            steps.append(f"profile_every={later[0].start - first.start}")
        bench.train(name, *jobs[name].overrides, *steps, f"train.model.train_iters={windows[-1].stop + 1}", *shared)

    for batch in batches(jobs):
        started = time.monotonic()
        shared = {
            name: SharedJob(job.ranks, [job.plant] if job.plant else [], functools.partial(train, name))
            for name, job in batch.items()
        }
        for name, error in run_in_order(shared).items():
            bench.expect(False, f"{name} was recorded: {error}")
        print(f"Recorded {', '.join(batch)} in {time.monotonic() - started:.0f} s.", flush=True)


def ask(bench: Bench, verb: str, name: str, window: range | None = None) -> Any:
    """The command's JSON. None, and a failed check, where it gives none."""
    steps = ["--step", f"{window.start}-{window.stop - 1}"] if window else []
    command = [*FLAGPROF, verb, str(bench.out / name / "profile"), *steps, "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        bench.expect(False, f"{name}: `{verb}` answers: {result.stderr.strip()[-300:]}")
        return None
    return json.loads(result.stdout)


def traffic(bench: Bench, name: str) -> dict[tuple[str, str, int], tuple[float, float]]:
    """The calls and bytes of a step of the first window, by kind of group, operation and group size."""
    answer = ask(bench, "collectives", name, WINDOWS[0])
    rows = answer["collectives"] if answer else []
    return {(row["kind"], row["operation"], row["group_size"]): (row["calls"], row["bytes"]) for row in rows}


def check_bytes(bench: Bench, name: str, reference: str) -> None:
    ours = traffic(bench, name)
    theirs = traffic(bench, reference)
    differing = {key: (ours.get(key), theirs.get(key)) for key in ours | theirs if ours.get(key) != theirs.get(key)}
    are_known = bool(ours) and all(size is not None for _, size in ours.values())
    claim = f"{name}: the calls and bytes of {len(ours)} kinds of collective equal those of {reference}"
    bench.expect(are_known and not differing, f"{claim}{f', except {differing}' if differing else ''}")


def check_matching(bench: Bench, name: str) -> None:
    if answer := ask(bench, "collectives", name):
        unmatched = [row["kind"] for row in answer["collectives"] if row["is_bound"] or row["wait_ns"] is None]
        faults = [*unmatched, *answer["warnings"], *answer["slow_links"]]
        bench.expect(not faults, f"{name}: {len(faults)} unmatched collectives or slow links {faults or ''}")


def check_blame(bench: Bench, name: str, job: Job, window: range) -> None:
    answer = ask(bench, "ranks", name, window)
    if answer:
        planted = [job.plant.rank] if job.plant and window == PLANTED else []
        named = [each["rank"] for each in answer["stragglers"]]
        named += [other for other in ("uneven_work", "pauses", "unrecorded_source") if answer[other]]
        stage = answer["slow_stage"]
        bench.expect(
            (named, stage) == (planted, job.slow_stage),
            f"{name}, steps {window.start}-{window.stop - 1}: stragglers {named} and slow stage {stage}, "
            f"for {planted} and {job.slow_stage} planted",
        )


def check(bench: Bench, jobs: dict[str, Job]) -> None:
    for name, job in jobs.items():
        answer = ask(bench, "steps", name)
        if not answer:
            continue
        wanted = [step for window in job.windows for step in window]
        whole = [
            rank["rank"]
            for rank in answer["ranks"]
            if [step["step"] for step in rank["steps"] if step["kernels"]] == wanted
            and rank["completeness"] == "complete"
        ]
        bench.expect(len(whole) == job.ranks, f"{name}: {len(whole)} of {job.ranks} ranks have every step, complete")
        if job.same_bytes_as:
            check_bytes(bench, name, job.same_bytes_as)
        check_matching(bench, name)
        for window in job.windows:
            check_blame(bench, name, job, window)


def main() -> int:
    known = usual_jobs() | more_jobs()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("megatron", type=Path, nargs="?", help="a checkout of Megatron-LM")
    source.add_argument("--check-only", type=Path, metavar="DIR", help="check an earlier --out, with no GPU")
    parser.add_argument("--out", type=Path, help="where the runs and their logs go (default: a new folder)")
    parser.add_argument("--more", action="store_true", help=f"also {', '.join(more_jobs())}")
    parser.add_argument("--jobs", nargs="+", choices=list(known), metavar="NAME", help="only these jobs")
    parser.add_argument("--record-only", action="store_true", help="leave the checks to --check-only")
    args = parser.parse_args()
    jobs = {name: known[name] for name in args.jobs or (known if args.more else usual_jobs())}
    out = args.check_only or args.out or Path(tempfile.mkdtemp(prefix="flagprof-"))
    bench = Bench(args.megatron or Path(), out)
    if not args.check_only:
        record(bench, jobs)
    if not args.record_only:
        check(bench, jobs)
    return bench.conclude()


if __name__ == "__main__":
    sys.exit(main())
