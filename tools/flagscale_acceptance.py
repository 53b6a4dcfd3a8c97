"""Train a real FlagScale of 2026 on the CPU, with the hipprof stand-in on chosen ranks.

    python tools/flagscale_acceptance.py /path/to/FlagScale /path/to/Megatron-LM-FL [--out DIR]

Both are unedited checkouts of about the same date, and Megatron-LM-FL's dataset helpers must be built or buildable
(pybind11 and a C++ compiler). FlagScale's launcher needs pandas. Device calls are sent to the CPU, and the job runs
three ways:

run:       under `flagprof run`.
launcher:  under FlagScale's own launcher, with the two lines from docs/launching.md and a relative exp_dir.
wrapper:   the same with `use_hipprof_profiler`, where FlagScale's own wrapper starts hipprof. A checkout without that
           feature gets the stand-in for its wrapper, with the variables that the feature would set.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

import yaml

from workloads import FLAGPROF, Bench

STAND_INS = Path(__file__).resolve().parents[1] / "tests" / "standins"
HIPPROF = str(STAND_INS / "vendors" / "hipprof")
RANKS, CHOSEN, WINDOW, STEPS = 3, [0, 2], range(2, 5), 7
MICROBATCHES = 2
"""Each launches one stand-in kernel."""

_SYSTEM = """
distributed_backend: gloo
transformer_impl: local
use_cpu_initialization: true
no_persist_layer_norm: true
no_gradient_accumulation_fusion: true
no_masked_softmax_fusion: true
no_rope_fusion: true
no_bias_gelu_fusion: true
no_bias_dropout_fusion: true
num_workers: 0
eval_iters: 0
eval_interval: 1000
logging: {log_interval: 1, tensorboard_log_interval: 1000}  # That path of FlagScale's needs wandb too.
checkpoint: {save_interval: 1000, no_save_optim: true, no_save_rng: true, ckpt_format: torch}
"""


def experiment(name: str) -> dict[str, Any]:
    model = {"num_layers": 2, "hidden_size": 32, "num_attention_heads": 2, "seq_length": 16, "clip_grad": 0, "lr": 1e-3}
    model |= {"max_position_embeddings": 16, "micro_batch_size": 1, "global_batch_size": RANKS * MICROBATCHES}
    profile = {"profile_step_start": WINDOW.start, "profile_step_end": WINDOW.stop, "profile_ranks": CHOSEN}
    return {
        "experiment": {
            "exp_name": name,
            "exp_dir": name,
            "task": {"type": "train", "backend": "megatron", "entrypoint": "flagscale/train/megatron/train_gpt.py"},
            "runner": {"nproc_per_node": RANKS, "rdzv_backend": "static", "master_addr": "127.0.0.1"},
            "envs": {
                "PYTHON_EXEC": "flagprof-python",
                "FLAGPROF_CONFIG": "${hydra:runtime.output_dir}/.hydra/config.yaml",
            },
        },
        "train": {
            "system": yaml.safe_load(_SYSTEM),
            "model": {**model, "train_iters": STEPS, "profile": True, **profile},
            "data": {"mock_data": True, "split": "100,0,0", "tokenizer_type": "NullTokenizer", "vocab_size": 127},
        },
        "action": "test",  # In the foreground.
        "hydra": {"run": {"dir": "${experiment.exp_dir}/hydra"}},
    }


def configure(way: str, flagscale: Path, out: Path) -> dict[str, Any]:
    config = experiment(way)
    envs, runner, model = config["experiment"]["envs"], config["experiment"]["runner"], config["train"]["model"]
    output = str(out / way / "hipprof")
    if way != "wrapper":
        model |= {"profiler": "hipprof", "hipprof_bin_path": HIPPROF}
        return config
    model["use_hipprof_profiler"] = True
    if (flagscale / "flagscale" / "runner" / "profiling.py").exists():
        runner |= {"hipprof_bin_path": HIPPROF, "hipprof_output_dir": output}
    else:
        print("This FlagScale has no hipprof launcher, so the stand-in for its wrapper is used.")
        envs |= {"PYTHON_EXEC": str(STAND_INS / "flagscale_hipprof" / "python_exec")}
        envs |= {"HIPPROF_REAL_PYTHON": "flagprof-python", "HIPPROF_BIN_PATH": HIPPROF, "HIPPROF_OUTPUT_DIR": output}
    return config


def check(bench: Bench, way: str, flagscale: Path) -> None:
    config = bench.out / f"{way}.yaml"
    config.write_text(yaml.safe_dump(configure(way, flagscale, bench.out)))
    if way == "run":
        command = [*FLAGPROF, "run", str(config)]
    else:
        command = [sys.executable, str(flagscale / "run.py"), f"--config-path={bench.out}", f"--config-name={way}"]
    log = bench.logged(way, command, {})
    bench.expect(sorted(bench.iteration_ms(log)) == list(range(STEPS)), f"{way}: FlagScale logged {STEPS} iterations")
    databases = list((bench.out / way).rglob("result.db"))
    bench.expect(len(databases) == len(CHOSEN), f"{way}: {len(databases)} hipprof(s) ran")
    try:
        result = bench.ask("steps", way)
    except json.JSONDecodeError:
        bench.expect(False, f"{way}: there is a run directory under exp_dir")
        return
    found = {rank["rank"]: {step["step"]: step["kernels"] for step in rank["steps"]} for rank in result["ranks"]}
    wanted = {rank: dict.fromkeys(WINDOW, MICROBATCHES) for rank in CHOSEN}
    bench.expect(found == wanted, f"{way}: kernels by rank and step are {found}")
    bench.expect(result["completeness"] == "complete", f"{way} is {result['completeness']}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("flagscale", type=Path, help="a checkout of FlagScale")
    parser.add_argument("megatron", type=Path, help="a checkout of Megatron-LM-FL")
    parser.add_argument("--out", type=Path, help="where the runs and their logs go (default: a new folder)")
    args = parser.parse_args()
    checkout, megatron = args.flagscale.resolve(), args.megatron.resolve()
    bench = Bench(megatron, args.out or Path(tempfile.mkdtemp(prefix="flagprof-")))
    os.chdir(bench.out)
    flagscale = bench.out / "FlagScale"  # A copy, since the stand-in writes into the folder where the ranks run.
    shutil.copytree(checkout, flagscale, ignore=shutil.ignore_patterns(".git", "examples"), symlinks=True)

    # Only the parts that Megatron-LM-FL installs. Its own `megatron.training` must not hide FlagScale's.
    installed = Path(tempfile.mkdtemp(prefix="site-", dir=bench.out))
    (installed / "megatron").mkdir()
    (installed / "megatron" / "__init__.py").touch()
    for part in ("core", "plugin"):
        (installed / "megatron" / part).symlink_to(megatron / "megatron" / part)
    fake_gpu = bench.out / "libfake_gpu.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", fake_gpu, STAND_INS / "vendors" / "fake_gpu.c"], check=True)
    search_path = [flagscale, installed, STAND_INS / "cpu_as_gpu", os.environ.get("PYTHONPATH")]
    bench.env |= {
        "FAKE_GPU": str(fake_gpu),
        "OMP_NUM_THREADS": "1",
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(str(entry) for entry in search_path if entry),
    }
    for way in ("run", "launcher", "wrapper"):
        check(bench, way, flagscale)
    return bench.conclude()


if __name__ == "__main__":
    sys.exit(main())
