"""What is particular to other vendors' accelerators, on the stand-ins in standins/chips. See also test_backends.py."""

import json
import os
import sys
from pathlib import Path

import pytest

from flagprof.errors import FlagprofError
from flagprof.sidecar import ascend
from support import LOOP, at, flagprof, manifests, only_rank, processes_in, run, wait_for, window, wrapped

PEAK_BYTES = 3 << 20
SAY_STEP_1 = at(1, "print('step 1 runs', file=sys.stderr)")


def train(*words, **env):
    result = wrapped(LOOP, *words, env=env)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    return result


def counts():
    return [(step["kernels"], step["completeness"]) for step in only_rank()["steps"]]


def said_before_step_1(result):
    before, found, _ = result.stderr.partition("step 1 runs")
    assert found
    return before


def recordings():
    return sorted(Path("profile").glob("*/*/*_ascend_pt"))


@pytest.mark.parametrize("chip", ["npu-as-cuda", "mlu-as-cuda"])
def test_a_device_that_poses_as_cuda_is_traced_as_itself(use_chip, chip):
    use_chip(chip)
    check = "from flagprof.capture import gpu; assert torch.cuda.is_initialized() and gpu.cuda() is None"
    train(*at(1, check), *window(1, 3))
    assert counts() == [(3, "complete")] * 2
    assert "cupti" not in manifests()[0]["captures"][0]["notes"]


@pytest.mark.parametrize("chip", ["npu-as-cuda", "musa", "xpu"])
def test_a_watched_rank_has_the_devices_time_and_memory(use_chip, chip):
    use_chip(chip)
    train("--profile-watch")
    rank = only_rank()
    watched = rank["steps"][1]["watched"]
    assert sum(filter(None, watched["device_ns"].values())) == 3_000_000
    assert (watched["peak_memory_bytes"], rank["warnings"]) == (PEAK_BYTES, [])


def test_a_device_without_events_is_watched_from_the_host_alone(use_chip):
    use_chip("unlisted")
    train("--profile-watch")
    rank = only_rank()
    assert {(step["watched"]["device_ns"], step["watched"]["peak_memory_bytes"]) for step in rank["steps"]} == {
        (None, None)
    }
    assert rank["warnings"] == []


RECORD_A_GRAPH = """
with torch.npu.graph(torch.npu.NPUGraph()):
    optimizer.step()
"""


def test_an_optimizer_step_that_is_recorded_into_a_graph_is_no_step_and_gets_no_event(use_chip):
    use_chip("npu")
    train(*at(1, RECORD_A_GRAPH), *window(3, 4, "--profile-watch"))
    assert [step["step"] for step in only_rank()["steps"]] == list(range(6))


@pytest.mark.parametrize(("fault", "step"), [("", (3, "complete")), ("nothing", (0, "lossy"))])
def test_an_unlisted_device_is_asked_for_and_its_silence_is_a_loss(use_chip, fault, step):
    use_chip("unlisted")
    result = train(*SAY_STEP_1, *window(3, 5), FAKE_FAULT=fault)
    assert "does not know the trainer's abc device" in said_before_step_1(result)
    assert counts() == [step] * 2


@pytest.mark.parametrize(
    ("chip", "env", "why"),
    [
        ("xpu", {"FAKE_FAULT": "untraceable"}, "has no tracer for the trainer's Intel GPU"),
        ("npu", {"PROFILING_MODE": "dynamic"}, "while PROFILING_MODE is set. Unset it"),
    ],
)
def test_a_device_that_cannot_be_traced_is_said_at_once_and_gives_no_counts(use_chip, chip, env, why):
    use_chip(chip)
    assert why in said_before_step_1(train(*SAY_STEP_1, *window(3, 5), **env))
    assert counts() == [(None, "lossy")] * 2


def test_another_vendors_profiler_is_said_to_be_the_wrong_one(use_chip):
    use_chip("npu-as-cuda")
    said = said_before_step_1(train(*SAY_STEP_1, *window(3, 5, "--profiler=cupti")))
    assert "cupti cannot trace the trainer's Ascend NPU. Set profiler: torch." in said
    assert [completeness for _, completeness in counts()] == ["lossy"] * 2


def test_a_window_at_the_first_step_traces_a_device_that_is_not_in_use_yet(use_chip):
    use_chip("musa")
    train(*window(0, 2))
    assert counts() == [(3, "complete")] * 2


@pytest.mark.parametrize("chip", ["npu", "npu-as-cuda"])
def test_an_npu_is_never_woken_by_a_window_and_that_window_is_a_loss(use_chip, chip):
    use_chip(chip)
    result = train(*window(0, 2))
    assert "Set profile_step_start to a step after the trainer's first use of it" in result.stderr
    assert [completeness for _, completeness in counts()] == ["lossy"] * 2
    assert recordings() == []


@pytest.mark.parametrize("chip", ["npu", "musa"])
def test_a_failing_job_does_not_wait_for_a_stuck_device(use_chip, chip):
    use_chip(chip)
    fail = "sys.modules['fake_device'].DEVICE.is_stuck = True; 1 / 0"
    result = wrapped(LOOP, *at(3, fail), *window(1, 5))
    assert result.returncode == 1, result.stderr
    assert counts() == [(0, "lossy")] * 2


@pytest.mark.parametrize(
    "before", ["pass", "from flagprof.capture import disk; disk._STAGING_ROOM = 1 << 80"], ids=["staged", "no room"]
)
def test_ascends_folder_is_kept_and_parsed_beside_the_trainer(use_chip, before):
    use_chip("npu")
    train(*at(0, before), *window(1, 3, "--pytorch-profiler-collect-shapes"), PROF_CONFIG_PATH="on-demand", RANK=0)
    (recording,) = recordings()
    assert recording.name.startswith("rank0-step1_")
    assert (recording / "FRAMEWORK" / "torch.op_range").is_file()
    config = json.loads((recording / "profiler_info_0.json").read_text())["config"]
    assert config["experimental_config"] == {"profiler_level": "Level1", "aic_metrics": "none"}
    assert config["common_config"]["record_shapes"]
    assert counts() == [(3, "complete")] * 2
    assert [step["kernels"] for step in only_rank(recording)["steps"][:2]] == [3, 3]
    assert list(Path(os.environ["TMPDIR"]).glob("flagprof-*")) == []


def parse_as_advised():
    rank = only_rank()
    assert counts() == [(None, "lossy")] * 2
    (advice,) = (warning for warning in rank["warnings"] if "has not been parsed" in warning)
    command = advice.partition("run: python")[2]
    assert run("sh", "-c", sys.executable + command).returncode == 0
    assert counts() == [(3, "complete")] * 2


def test_without_msprof_that_is_said_at_once_and_the_recording_can_be_parsed_later(use_chip):
    path = os.environ["PATH"]
    use_chip("npu")
    said = said_before_step_1(train(*SAY_STEP_1, *window(3, 5), PATH=path))
    assert "msprof is not on the PATH" in said
    assert "Source CANN's set_env.sh" in said
    parse_as_advised()


def test_half_a_timeline_is_not_read_and_the_parsers_words_are_kept(use_chip):
    use_chip("npu")
    result = train(*window(1, 3), FAKE_FAULT="export")
    assert "says why in rank0-step1.parse.log" in result.stderr
    (log,) = Path("profile").glob("*/*/rank0-step1.parse.log")
    assert "msprof" in log.read_text()
    parse_as_advised()


def test_a_parser_that_never_ends_is_ended_with_its_children(use_chip, tmp_path):
    use_chip("npu")
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\nsleep 600 &\nwait\n")
    python.chmod(0o755)
    with pytest.raises(FlagprofError, match="did not parse it in 1 s"):
        ascend.parse(tmp_path, str(python), tmp_path / "log", time_limit_s=1)
    wait_for(lambda: not processes_in(tmp_path))


@pytest.mark.parametrize(("fault", "why"), [("start", "did not start"), ("stop", "did not finish its recording")])
def test_an_error_that_ascends_profiler_only_prints_is_a_failure(use_chip, fault, why):
    use_chip("npu")
    assert f"torch_npu's profiler {why}" in train(*window(1, 3), FAKE_FAULT=fault).stderr
    assert (only_rank()["outcome"], counts()) == ("failed", [(None, "lossy")] * 2)
    assert list(Path(os.environ["TMPDIR"]).glob("flagprof-*")) == []


OWN_PROFILER = """
handler = torch.profiler.tensorboard_trace_handler("own", analyse_flag=False)
own = torch.profiler.profile(on_trace_ready=handler)
"""


def test_the_trainers_own_ascend_profiler_ends_the_window_and_keeps_its_folder(use_chip):
    use_chip("npu-as-cuda")
    result = train(*at(0, OWN_PROFILER), *at(3, "own.start()"), *at(5, "own.stop()"), *window(1, 5))
    assert "The trainer started its own torch.profiler" in result.stderr
    assert counts() == [(3, "complete")] * 2
    assert len(list(Path("own").glob("*_ascend_pt/profiler_info*.json"))) == 1


def test_no_window_opens_while_the_trainers_own_ascend_profiler_runs_and_a_later_one_does(use_chip):
    use_chip("npu-as-cuda")
    own = [*at(0, OWN_PROFILER), *at(0, "own.start()"), *at(2, "own.stop()")]
    assert "own torch.profiler is running" in train(*own, *window(1, 2, "--profile-every=3")).stderr
    assert counts() == [(None, "lossy"), (3, "complete")]


FORK = """
if not (child := os.fork()):
    from flagprof.capture.recorder import Recorder
    Recorder._attached._backend._session._profile.__del__()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""


def test_a_forked_child_that_drops_ascends_profiler_leaves_the_recording_alone(use_chip):
    use_chip("npu")
    train(*at(1, FORK), *window(1, 3))
    assert counts() == [(3, "complete")] * 2


def doctor(**env):
    result = flagprof("doctor", "--json", "--nodes=4", "--replays=2", env=env)
    return result.returncode, json.loads(result.stdout)


def traced(found):
    return {phase["name"]: phase["traced"] for phase in found["profilers"][0]["phases"]}


@pytest.mark.parametrize(("chip", "runtime"), [("npu", "torch_npu 2.13.0"), ("mlu", "torch_mlu 1.24.0")])
def test_the_doctor_probes_the_device_even_where_torch_does_not_load_its_package(use_chip, chip, runtime, tmp_path):
    use_chip(chip)
    status, found = doctor(TORCH_DEVICE_BACKEND_AUTOLOAD=0, PYTHONPATH=only_package(f"torch_{chip}", tmp_path))
    assert (status, found["device"], found["runtime"]) == (0, "Stand-in chip", runtime)
    assert traced(found) == {"eager": 8, "graph": 8}


def only_package(name, folder):
    """A path on which the other vendors' packages are missing, as they are on a real machine."""
    chips = Path(os.environ["PYTHONPATH"].split(os.pathsep)[0])
    for entry in chips.iterdir():
        if entry.stem == name or not entry.name.startswith("torch_"):
            (folder / entry.name).symlink_to(entry)
    return folder


def test_the_doctor_says_where_it_cannot_test_graphs(use_chip):
    use_chip("unlisted")
    status, found = doctor()
    assert (status, traced(found)) == (0, {"eager": 8})
    assert "Graphs were not tested" in found["advice"][0]


def test_the_doctor_finds_a_device_that_is_not_traced(use_chip):
    use_chip("xpu")
    status, found = doctor(FAKE_FAULT="untraceable")
    assert (status, found["verdict"]) == (12, "traces_nothing")
    assert "has no tracer for the trainer's Intel GPU" in json.dumps(found["profilers"])
