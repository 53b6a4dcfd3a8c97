"""The faults of `predictions.py`, each as a job that has it and a job that differs only by its fix."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from workloads import CONFIG

UNTRACED = range(5, 15)
"""The steps that are timed before the profiler first starts. Those before them warm up."""
WINDOW = range(15, 23)
COMPARED = WINDOW[1:-1]
"""The captured steps whose time holds neither the profiler's start nor its stop."""

_STEPS = WINDOW.stop + 1
_TOOLS = Path(__file__).resolve().parent
_OWN_CONFIG = str(_TOOLS / "faults.yaml")
_EVERY_JOB = (
    f"profile_step_start={WINDOW.start}",
    f"profile_step_end={WINDOW.stop}",
    "profile_watch=true",
    "+experiment.envs.OMP_NUM_THREADS=1",
)
_SHAPES = {"pytorch_profiler_collect_shapes": True}


@dataclass(frozen=True)
class Job:
    name: str
    config: str
    overrides: tuple[str, ...]
    on_gpu: bool = True


@dataclass(frozen=True)
class Fault:
    title: str
    kinds: tuple[str, ...]
    """The kinds of finding that name it."""
    faulty: Job
    fixed: Job


def _job(name: str, config: str, script: Path, flags: dict[str, object], *more: str, on_gpu: bool = True) -> Job:
    overrides = [f"experiment.task.entrypoint={script}", *_EVERY_JOB, *more]
    overrides += [f"++train.model.{flag}={value}".replace(" ", "") for flag, value in flags.items()]
    return Job(name, config, tuple(overrides), on_gpu)


def _megatron(name: str, vocabulary: int = 8192, **flags: object) -> Job:
    """The small workload with half its layers, so that all of these fit on one GPU together."""
    common = {"train_iters": _STEPS, "num_layers": 2, "manual_gc": True, "log_throughput": True}
    size = f"train.data.tokenizer.vocab_size={vocabulary}"
    return _job(f"megatron-{name}", CONFIG, _TOOLS / "gpu_turn.py", common | flags, size)


def _plain(name: str, **flags: object) -> Job:
    return _job(f"plain-{name}", _OWN_CONFIG, _TOOLS / "faulty_trainer.py", {"steps": _STEPS, **flags})


def _pipeline(name: str, layers: list[int], **flags: object) -> Job:
    script = _TOOLS.parent / "tests" / "scripts" / "pipeline.py"
    common = {"steps": _STEPS, "schedule": "1f1b", "microbatches": 4, "forward_ms": 8, "layers": layers}
    ranks = f"experiment.runner.nproc_per_node={len(layers)}"
    return _job(f"pipeline-{name}", _OWN_CONFIG, script, common | flags, ranks, on_gpu=False)


# With eod_mask_loss the dataset builds an attention mask for each sample, and that is what makes loading slow.
HEALTHY_MEGATRON = _megatron("healthy", eod_mask_loss=True, num_workers=8)
_EVEN_PIPELINE = _pipeline("even", [3, 3, 3, 3])
_TINY = {"width": 128, "length": 64, "batch": 4}

FAULTS = {
    "megatron-vocabulary": Fault(
        "Megatron: a vocabulary of 50,257, padded",
        ("unaligned",),
        _megatron("unaligned", 50257, make_vocab_size_divisible_by=1, **_SHAPES),
        _megatron("aligned", 50257, make_vocab_size_divisible_by=128, **_SHAPES),
    ),
    "megatron-loader": Fault(
        "Megatron: no loader workers, then 8",
        ("input",),
        _megatron("no_workers", eod_mask_loss=True, num_workers=0),
        HEALTHY_MEGATRON,
    ),
    "megatron-gc": Fault(
        "Megatron: a collection after each step, then none",
        ("gc", "between_steps"),
        _megatron("collecting", eod_mask_loss=True, num_workers=8, manual_gc_interval=1),
        HEALTHY_MEGATRON,
    ),
    "loader": Fault(
        "Slow storage with no workers, then 4",
        ("input",),
        _plain("no_workers", workers=0),
        _plain("workers", workers=4),
    ),
    "item": Fault(
        "Statistics read one by one, then together",
        ("sync",),
        _plain("read_each", statistics="each"),
        _plain("read_together", statistics="together"),
    ),
    "gc": Fault(
        "A collection in each step, then none",
        ("gc",),
        _plain("collecting", collect=True),
        _plain("healthy"),
    ),
    "copy": Fault(
        "A pageable copy, then pinned and prefetched",
        ("copy",),
        _plain("pageable", features="pageable"),
        _plain("prefetched", features="prefetched"),
    ),
    "attention": Fault(
        "Attention by hand, then fused",
        ("unfused",),
        _plain("unfused", attention="by_hand", **_SHAPES),
        _plain("fused", attention="fused", **_SHAPES),
    ),
    "launches": Fault(
        "A tiny model, then as a CUDA graph",
        ("launch_bound",),
        _plain("tiny", **_TINY),
        _plain("tiny_graph", graph=True, **_TINY),
    ),
    "slow-rank": Fault(
        "gloo pipeline: a rank at half speed, then not",
        ("straggler",),
        _pipeline("slow_rank", [3, 3, 3, 3], slow=2),
        _EVEN_PIPELINE,
    ),
    "slow-stage": Fault(
        "gloo pipeline: 2, 2, 2 and 6 layers, then 3 each",
        ("slow_stage",),
        _pipeline("slow_stage", [2, 2, 2, 6]),
        _EVEN_PIPELINE,
    ),
}
