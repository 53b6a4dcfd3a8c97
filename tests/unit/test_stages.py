"""`profile_ranks: one_per_stage`, on each way in which a job can be launched."""

import itertools
import json
import sys
from pathlib import Path

import pytest

from flagprof import FlagprofError, StepProfiler
from flagprof.config import stages
from flagprof.config.selection import Ranks
from support import BARE_LOOP, ROOT, assert_refused, manifests, run, window, wrapped

GPT = ROOT / "configs" / "gpt.yaml"
PIPELINE = "--pipeline-model-parallel-size"

MEGATRONS_OWN = """
import json, sys, torch
from megatron.core.parallel_state import RankGenerator
cases = json.loads(sys.argv[1])
generators = [RankGenerator(tp=tp, cp=cp, pp=pp, dp=dp, ep=1, order=order) for tp, cp, pp, dp, order in cases]
print(json.dumps([generator.get_ranks("pp")[0] for generator in generators]))
"""


def test_the_ranks_are_those_of_megatrons_own_first_pipeline():
    cases = list(itertools.product((1, 2), (1, 3), (1, 2, 4), (1, 5), ("tp-cp-ep-dp-pp", "tp-cp-ep-pp-dp")))
    result = run(sys.executable, "-c", MEGATRONS_OWN, json.dumps(cases))
    ours = []
    for tp, cp, pp, dp, order in cases:
        flags = ["--use-tp-pp-dp-mapping"] if order.endswith("dp") else []
        flags += [f"--tensor-model-parallel-size={tp}", "--context_parallel_size", str(cp), PIPELINE, str(pp)]
        ours.append(list(stages.first_pipeline(stages.options_in(flags), tp * cp * pp * dp)))
    assert ours == json.loads(result.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("flags", "ranks"),
    [
        ("--micro-batch-size 1", [0]),
        (f"{PIPELINE} 2 {PIPELINE} 4", [0, 4, 8, 12]),
        (f"{PIPELINE} 2 --encoder-pipeline-model-parallel-size 0", [0, 8]),
        (f"{PIPELINE} 2 --tensor-parallel-num-weight-shards 4 --use-tp-pp-dp-mapping", [0, 4]),
    ],
)
def test_flags_are_read_as_megatron_reads_them(flags, ranks):
    assert list(stages.first_pipeline(stages.options_in(flags.split()), 16)) == ranks


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--epochs 3", "no pipeline_model_parallel_size. Set that, or list one rank of each stage"),
        (f"{PIPELINE} 3", "16 rank.* no multiple of the 3"),
        (f"{PIPELINE} 0", "Set it to 1 or more"),
        (f"{PIPELINE} two", "pipeline_model_parallel_size"),
        (PIPELINE, "pipeline_model_parallel_size"),
        (f"{PIPELINE} 2 --enable-hetero", "the stages differ in size. Instead, list"),
        ("--micro-batch-size 1 --yaml-cfg gpt.yaml", "a file of its own"),
    ],
)
def test_a_layout_that_cannot_be_worked_out_is_refused(flags, phrase):
    with pytest.raises(FlagprofError, match=phrase):
        stages.first_pipeline(stages.options_in(flags.split()), 16)


def test_the_word_never_selects_by_itself():
    with pytest.raises(FlagprofError, match="only in profile_ranks"):
        Ranks.parse("one-per-stage").check(8)


def test_a_dry_run_shows_the_ranks(cli):
    words = ["run", GPT, "--dry-run", "experiment.runner.nproc_per_node=8", "profile_ranks=[one_per_stage,last]"]
    found = cli(*words, "+train.system.pipeline_model_parallel_size=2", "--json").json
    assert [rank["rank"] for rank in found["ranks"] if rank["window"]] == [0, 4, 7]
    assert_refused(cli(*words, "+train.system.pipeline_model_parallel_size=3"), "no multiple of the 3")


def chosen_by_wrapper(*words, **env):
    Path("train.py").write_text("")
    for rank in range(4):
        identity = {"RANK": rank, "WORLD_SIZE": 4, "FLAGPROF_RUN_ID": "job"}
        result = wrapped("train.py", *words, env=identity | env)
        assert result.returncode == 0, result.stderr
    return [(manifest["rank"], manifest["plan"]["ranks"]) for manifest in manifests()]


def test_the_wrapper_reads_the_trainers_flags():
    flags = window(1, 2, "--profile-ranks", "one_per_stage", PIPELINE, 2)
    assert chosen_by_wrapper(*flags) == [(0, "0,2"), (2, "0,2")]


@pytest.mark.parametrize(
    ("words", "ranks"),
    [([], [0, 2]), (["model.use_tp_pp_dp_mapping=true"], [0, 1]), (["--micro-batch-size=1"], [0])],
    ids=["the file", "an override", "Megatron's own command line"],
)
def test_the_wrapper_reads_the_file_where_the_trainer_has_no_flags(words, ranks):
    Path("job.yaml").write_text("profile: true\nprofile_ranks: one_per_stage\nmodel: {pipeline_model_parallel_size: 2}")
    assert [rank for rank, _ in chosen_by_wrapper(*words, FLAGPROF_CONFIG="job.yaml")] == ranks


def test_the_wrapper_refuses_before_the_trainer_starts():
    assert_refused(wrapped(BARE_LOOP, *window(1, 2, "--profile-ranks=one_per_stage")), "list one rank of each stage")
    assert not Path("result0.json").exists()


def test_a_step_profiler_reads_its_configuration():
    config = {"profile": True, "profile_ranks": "one_per_stage", "model": {"pipeline_model_parallel_size": 2}}
    script = f"import flagprof; flagprof.StepProfiler.from_config({config}).close()"
    for rank in (1, 2):
        assert run(sys.executable, "-c", script, env={"RANK": rank, "WORLD_SIZE": 4}).returncode == 0
    assert [manifest["rank"] for manifest in manifests()] == [2]
    with pytest.raises(FlagprofError, match="two values"):
        StepProfiler.from_config(config | {"pipeline_model_parallel_size": 4})
