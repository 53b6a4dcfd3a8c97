import argparse
import dataclasses
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from flagprof import FlagprofError, ProfileConfig
from flagprof.config import compose, profilers
from flagprof.config.flags import take_flags
from flagprof.config.identity import Identity, find_run_id
from flagprof.config.keys import near_miss
from flagprof.config.plan import Plan, resolve
from flagprof.config.schema import KEYS
from flagprof.config.selection import Ranks, Window, compact
from flagprof.config.tree import Tree


def settings(yaml):
    return Tree(OmegaConf.create(yaml)).settings()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([], list(range(8))),
        (3, [3]),
        ([0, "2", "4-5"], [0, 2, 4, 5]),
        ("0-2, 7", [0, 1, 2, 7]),
        ("[1, 2]", [1, 2]),
        ("last", [7]),
        ("one_per_node", [0, 4]),
        ([1, "last"], [1, 7]),
    ],
)
def test_ranks(value, expected):
    assert Ranks.parse(value).expand(world_size=8, per_node=4) == expected


@pytest.mark.parametrize("value", [-1, [0, -1], "3-1", "first", 1.5, True, "0-9000000000", "²"])
def test_what_is_not_a_rank_is_refused(value):
    with pytest.raises(FlagprofError, match="profile_ranks"):
        Ranks.parse(value)


@given(st.sets(st.integers(0, 63), min_size=1))
def test_ranks_survive_being_written_out(ranks):
    assert Ranks.parse(compact(ranks)).expand(64, 8) == sorted(ranks)


def test_the_window_is_half_open():
    assert [step for step in range(20) if step in Window(10, 12)] == [10, 11]


@pytest.mark.parametrize(
    ("yaml", "expected"),
    [
        ("a: {b: {profile-step-start: '3'}}", {"profile_step_start": 3}),
        ("train: {x: {profile: yes}}", {"profile": True}),
        ("aws: {profile: default}\nlightning: {profiler: simple}", {}),
        ("x: {profile: true, profile_ranks: 7}", {"profile": True, "profile_ranks": "7"}),
        ("flagprof: {profile: true}\ntrain: {profile_step_end: 5}", {"profile": True}),
        ("a: {profile_ranks: [0, 1]}\nb: {profile_ranks: 0-1}", {"profile_ranks": "0-1"}),
        ("n: 4\nprofile_step_end: ${n}\nother: ${trainers_resolver:1}\nunset: ???", {"profile_step_end": 4}),
        ("train: {rl_profile: true, rl_profile_dir: x, profile_freq: 1, pytorch_profiler_collect_chakra: true}", {}),
    ],
)
def test_which_keys_count(yaml, expected):
    assert settings(yaml) == expected


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        ("a: {profile_step_strat: 1}", "a.profile_step_strat is not a setting. Did you mean profile_step_start"),
        ("profile_start_step: 1", "profile_step_start"),
        ("profile_rank: 1", "profile_ranks"),
        ("train: {profiel: true}", "Did you mean profile"),
        ("flagprof: {ranks: 1}", "profile_ranks"),
        ("a: {profile_step_end: 1}\nb: {profile-step-end: 2}", "1 at a.profile_step_end and 2 at b.profile-step-end"),
        ("profile: maybe", "true or false"),
        ("profile_step_end: 1.5", "whole number"),
        ("profile_step_end: ???", "has no value"),
        ("[1]", "keys and values"),
    ],
)
def test_mistakes_name_the_place_and_the_fix(yaml, message):
    with pytest.raises(FlagprofError, match=message):
        settings(yaml)


@pytest.mark.parametrize(
    "config",
    [
        {"profile": True},
        ProfileConfig(profile=True),
        OmegaConf.structured(ProfileConfig(profile=True)),
        argparse.Namespace(profile=True, profile_ranks=[], lr=1),
    ],
)
def test_every_kind_of_config_gives_the_defaults(config):
    plan = resolve(Tree(config).settings())
    assert (plan.window, plan.ranks, plan.profiler) == (Window(10, 12), Ranks(), "torch")
    assert plan.directory == os.path.abspath("profile")
    assert Plan.from_json(plan.to_json()) == plan


@pytest.mark.parametrize(
    ("words", "expected", "rest"),
    [
        ("--profile data.bin", {"profile": True}, "data.bin"),
        ("--profile false --lr 1", {"profile": False}, "--lr 1"),
        ("--profile-ranks 0 8 last data.bin", {"profile_ranks": "0,8,last"}, "data.bin"),
        ("--profile-ranks --profile_step_end=3", {"profile_ranks": "all", "profile_step_end": 3}, ""),
        ("--profile-dir None --profile-freq 2", {"profile_dir": None}, "--profile-freq 2"),
    ],
)
def test_exactly_our_flags_are_taken(words, expected, rest):
    assert take_flags(words.split()) == (expected, rest.split())


@pytest.mark.parametrize("name", ["job.yaml", "job.yml"])
def test_an_override_wins_wherever_the_file_has_the_key(name):
    Path(name).write_text("train: {system: {profile_step_end: 3}, model: {}}")
    assert compose.load(Path(name), ["train.model.profile_step_end=9"])[1] == {"profile_step_end": 9}


def test_overrides_need_no_quotes_for_paths_and_ranges():
    Path("job.yaml").write_text("{}")
    found = compose.load(Path("job.yaml"), ["profile_dir=~/mes données", "profile_ranks=0-7,56"])[1]
    assert found == {"profile_dir": "~/mes données", "profile_ranks": "0-7,56"}


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, Identity()),
        ({"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4"}, Identity(5, 8, 1, 4)),
        (
            {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "4", "GROUP_WORLD_SIZE": "2"},
            Identity(5, 8, 1, 4),
        ),
        ({"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "4", "SLURM_LOCALID": "3"}, Identity(3, 4, 3, 4)),
    ],
)
def test_identity(env, expected):
    assert Identity.from_environment(env) == expected


def test_nodes_share_the_schedulers_job_id():
    env = {"SLURM_JOB_ID": "77", "SLURM_STEP_ID": "1", "TORCHELASTIC_RUN_ID": "none"}
    assert find_run_id(Identity(9, 16, 1, 8), env) == ("slurm-77.1", None)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("porfile", "profile"),
        ("Profile_Dir", "profile_dir"),
        ("profile_evry", "profile_every"),
        ("profil_step_edn", "profile_step_end"),
        ("use_pytorch_profile", "use_pytorch_profiler"),
        ("hiprof_trace", "hipprof_trace"),
        ("profile_level", None),
        ("profile_steps", None),
        ("profile_memory", None),
        ("profile_idx", None),
        ("use_checkpoint_args", None),
        ("pytorch_profiler_collect_chakra", None),
        ("prefill", None),
        ("prefill_batch", None),
        ("profile_args", None),
        ("hipprof_trac", "hipprof_trace"),
    ],
)
def test_near_misses(typed, meant):
    assert near_miss(typed) == meant


def test_the_profilers_declarations_agree_with_the_released_fields():
    fields = {item.name: item.type for item in dataclasses.fields(ProfileConfig)}
    assert {key: KEYS[key] for key in fields} == fields
    for profiler in profilers.built_in().values():
        assert set(profiler.selectors) <= set(KEYS)


@pytest.mark.parametrize(
    ("given", "env", "expected"),
    [
        ({"profile": True, "profiler": " Rocprof_Sys"}, {}, "rocprof-sys"),
        ({"profile": True, "use_hipprof_profiler": True}, {}, "hipprof"),
        ({"profile": True, "nsys_bin_path": "nsys"}, {}, "nsys"),
        ({"use_nsys_profiler": True}, {}, "nsys"),
        ({"profile": True}, {"NSYS_PROFILING_SESSION_ID": "1"}, "outer-nsys"),
        ({"use_nsys_profiler": True}, {"NSYS_PROFILING_SESSION_ID": "1"}, "outer-nsys"),
    ],
)
def test_what_chooses_a_profiler(given, env, expected):
    assert resolve(given, env=env).profiler == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"profiler": "outer-nsys"}, "has no profiler 'outer-nsys'"),
        ({"hipprof_trace": ["HIP"]}, "hipprof_trace is set, but no profiler is chosen. Set profiler to hipprof, or to"),
        ({"profiler": "cupti", "nsys_bin_path": "nsys"}, r"both nsys \(by nsys_bin_path\) and cupti \(by profiler\)"),
    ],
)
def test_an_unclear_choice_of_profiler_is_refused(given, message):
    with pytest.raises(FlagprofError, match=message):
        resolve({"profile": True} | given, env={})
