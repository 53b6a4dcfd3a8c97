"""The breakdown of a job and of its stages, of a trace without steps, and what phases cover."""

import shutil
from pathlib import Path

import pytest

import vendor_files as files
from support import DATA, SHARED, needs_shared
from synthetic import Kineto, steady


def times(parts):
    return {part["part"]: part["time_ns"] for part in parts}


def write_job(description):
    """Ranks 2 and 3 are the second of two groups of that description, and compute for longer."""
    for rank, gemm_us in enumerate([100, 120, 300, 320]):
        group = {"pg_name": "1", "pg_desc": description, "ranks": [rank % 2, rank % 2 + 2]}
        about = {"rank": rank, "world_size": 4, "pg_config": [group]}
        steady((("gemm", gemm_us),), steps=2 + rank, distributedInfo=about).write(f"job/{rank}.json")


def test_a_pipeline_is_divided_by_stage(cli):
    write_job("PIPELINE_MODEL_PARALLEL_GROUP")
    breakdown = cli("steps", "job", "--json").json["breakdown"]
    assert times(breakdown["job"]["parts"]) == {"idle": 790_000, "gemm": 210_000}
    assert [(each["stage"], each["ranks"], times(each["parts"])["gemm"]) for each in breakdown["stages"]] == [
        (0, [0, 1], 110_000),
        (1, [2, 3], 310_000),
    ]
    text = cli("steps", "job", "--breakdown").stdout
    assert text.index("The job") < text.index("stage 1") < text.index("rank 0")
    assert "The job" not in cli("steps", "job").stdout
    (stage,) = cli("steps", "job", "--rank", "3", "--json").json["breakdown"]["stages"]
    assert (stage["stage"], stage["ranks"]) == (1, [3])


def test_a_job_without_stages_has_one_breakdown(cli):
    write_job("DATA_PARALLEL_GROUP")
    breakdown = cli("steps", "job", "--json").json["breakdown"]
    assert (breakdown["job"]["time_ns"], breakdown["job"]["basis"], breakdown["stages"]) == (1_000_000, "step", [])


@pytest.mark.parametrize("has_calls", [True, False])
def test_a_trace_without_steps_is_divided_as_a_whole(cli, has_calls):
    trace = Kineto()
    trace.event("user_annotation", "phase:forward", 1000, 50)
    trace.kernel("gemm", 1010, ts=1100, dur=200)
    trace.kernel("ncclDevKernel", 1060, ts=1200, dur=200, stream=8)
    trace.events = [event for event in trace.events if has_calls or event["cat"] != "cuda_runtime"]
    result = cli("steps", trace.write(), "--json").json
    (rank,) = result["ranks"]
    expected = {"gemm": 200_000, "communication": 100_000, "idle": 100_000}
    assert (rank["steps"], rank["recording"]["wall_ns"]) == ([], 400_000)
    assert times(rank["recording"]["breakdown"]) == times(result["breakdown"]["job"]["parts"]) == expected
    assert result["breakdown"]["job"]["basis"] == "recording"
    assert "25.0%  communication" in cli("steps", "trace.json", "--breakdown").stdout


def test_a_trace_that_recorded_no_work_is_not_shown_as_idle(cli):
    trace = Kineto()
    trace.call("cudaLaunchKernel", 1000, dur=50)
    result = cli("steps", trace.write(), "--json").json
    assert (result["breakdown"], result["ranks"][0]["recording"]) == (None, None)


def test_operators_without_steps(cli):
    trace = Kineto()
    trace.event("cpu_op", "aten::mm", 1000, 300)
    trace.event("cpu_op", "aten::add", 1400, 100)
    parts = cli("steps", trace.write(), "--json").json["breakdown"]["job"]["parts"]
    assert times(parts) == {"gemm": 300_000, "idle": 100_000, "elementwise": 100_000}


def test_a_vendors_summary_is_divided_by_kernel_time(cli):
    path = files.summary("run.hipkernel.csv", [("gemm", 2, 300), ("relu", 1, 100)])
    job = cli("steps", path, "--json").json["breakdown"]["job"]
    assert (job["basis"], times(job["parts"])) == ("kernel_time", {"gemm": 300, "elementwise": 100})


def test_a_trace_without_steps_stays_out_of_a_mean_of_steps(cli):
    steady().write("job/0.json")
    stepless = steady(rank=1)
    stepless.events = [event for event in stepless.events if event["cat"] != "user_annotation"]
    stepless.write("job/1.json")
    job = cli("steps", "job", "--json").json["breakdown"]["job"]
    assert (job["ranks"], job["time_ns"]) == ([0], 1_000_000)


def test_phases_say_how_much_they_cover(cli):
    trace = steady((("gemm", 300), ("add", 100)), steps=1)
    assert cli("steps", trace.write("plain.json"), "--json").json["breakdown"]["job"]["phase_coverage"] is None
    trace.event("user_annotation", "phase:forward", 1000, 200)
    result = cli("steps", trace.write(), "--json").json
    expected = {"host": 0.2, "kernels": 0.75}
    assert result["breakdown"]["job"]["phase_coverage"] == result["ranks"][0]["steps"][0]["phase_coverage"] == expected
    assert "cover 20% of the step's time on the host and 75%" in cli("steps", "trace.json", "--breakdown").stdout


def test_kernels_without_any_call_leave_a_step_its_wall_time(cli):
    trace = steady()
    trace.events = [event for event in trace.events if event["cat"] != "cuda_runtime"]
    (rank,) = cli("steps", trace.write(), "--json").json["ranks"]
    assert [step["wall_ns"] for step in rank["steps"]] == [1_000_000] * 4


def test_kernels_that_were_counted_stay_counted_without_their_digest(cli):
    folder = Path(shutil.copytree(DATA / "format1" / "cupti", "run"))
    whole = cli("kernels", folder, "--json").json
    next(folder.rglob("*.parquet")).unlink()
    result = cli("kernels", folder, "--json").json
    assert result["calls"] == whole["calls"] - whole["unassigned_calls"] > 0
    assert ([row["category"] for row in result["rows"]], result["completeness"]) == (["unknown"], "lossy")
    assert cli("steps", folder, "--json").json["breakdown"] is None


@needs_shared
def test_the_stages_of_a_production_job(cli):
    stages = cli("steps", SHARED / "pipelines" / "long_last_stage", "--json").json["breakdown"]["stages"]
    waits = ("idle", "communication")
    compute_ms = [sum(part["time_ns"] for part in each["parts"] if part["part"] not in waits) / 1e6 for each in stages]
    assert compute_ms == pytest.approx([886, 887, 895, 1425], abs=1)
