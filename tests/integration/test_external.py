"""What is particular to each external profiler, and how the supervisor copes with one that misbehaves."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from flagprof.capture.backends.launcher import find_launcher
from flagprof.config.identity import Identity
from flagprof.config.plan import resolve
from support import (
    BARE_LOOP,
    LOOP,
    SHARED,
    WRAPPER,
    ask,
    assert_refused,
    at,
    counted_steps,
    finish,
    flagprof,
    manifests,
    needs_shared,
    only_rank,
    processes_in,
    run,
    start,
    torchrun,
    wait_for,
    window,
    wrapped,
)

pytestmark = pytest.mark.usefixtures("vendors")
HIPPROF = window(1, 3, "--use-hipprof-profiler")
HIPPROF_HELP = SHARED / "hipprof" / "vector_add" / "hipprof_help.txt"


def kernels_by_step():
    return {step["step"]: step["kernels"] for step in only_rank()["steps"]}


def assert_trained(result):
    assert result.returncode == 0, result.stderr
    assert Path("result0.json").exists()


def write_tool(script):
    Path("tool").write_text(f"#!/bin/sh\n{script}\n")
    Path("tool").chmod(0o755)
    return "./tool"


def inspect(profiler, **settings):
    plan = resolve({"profile": True, "profiler": profiler, **settings})
    return find_launcher(profiler).inspect(plan, Identity(), Path.cwd(), os.environ)


def hipprof_options(text):
    """Each option that a help lists, and whether it takes a value."""
    return {name: bool(value) for name, value in re.findall(r"(?m)^  (-\S+)( <)?", text)}


def test_hipprof_gets_one_session_a_rank_and_is_flushed():
    assert torchrun(BARE_LOOP, *HIPPROF, "--hipprof-session-id", "my job").returncode == 0
    sessions = {}
    for line in Path("calls").read_text().splitlines():
        session, action = line.split()
        sessions.setdefault(session, []).append(action)
    assert list(sessions.values()) == [["--start", "--stop", "--flush"]] * 2
    assert all(session.startswith("my_job_") for session in sessions)


def test_flagscales_variables_work_and_steps_are_cut_by_time_without_markers():
    env = {
        "HIPPROF_BIN_PATH": os.environ["PATH"].split(os.pathsep)[0],
        "HIPPROF_OUTPUT_DIR": "my output",
        "HIPPROF_TRACE": "hip,None,HSA",
        "HIPPROF_GROUP_STREAM": 0,
        "HIPPROF_SEGMENT_SIZE": 7000,
        "HIPPROF_PROFILE_RANKS": "[0, 3]",
        "HIPPROF_SESSION_ID_PREFIX": "flagscale",
        "HIPPROF_REAL_PYTHON": sys.executable,
        "RANK": 3,
        "WORLD_SIZE": 4,
    }
    assert wrapped(BARE_LOOP, *HIPPROF, "--profile-ranks", 1, env=env).returncode == 0
    command = manifests()[0]["tool"]["command"]
    assert command[2].startswith("flagscale_")
    assert command[3:8] == ["--trace-off", "--hip-trace", "--hsa-trace", "--segment-size", "7000"]
    assert len(list(Path("my output").glob("*_global3_local0_pid*/result.db"))) == 1
    assert kernels_by_step() == {1: 3, 2: 3}


@pytest.mark.parametrize(
    ("profiler", "fault", "said"),
    [
        ("hipprof", {"FAKE_HANG": "--start"}, "did not return in 2 s"),
        ("hipprof", {"FAKE_HANG": "--stop"}, "did not return in 2 s"),
        ("hipprof", {"FAKE_FAIL": "--start"}, "no such session"),
        ("rocprofv3", {"FAKE_HANG": "off"}, "did not return in 2 s"),
    ],
)
def test_training_goes_on_after_a_bad_control_call(profiler, fault, said, tmp_path):
    result = wrapped(BARE_LOOP, *window(1, 3, f"--profiler={profiler}", "--profile-control-timeout=2"), env=fault)
    assert_trained(result)
    assert processes_in(tmp_path) == []
    rank = only_rank()
    assert any(said in warning for warning in rank["warnings"])
    assert rank["completeness"] != "complete"


def test_an_empty_database_is_no_data():
    wrapped(BARE_LOOP, *HIPPROF, env={"FAKE_FAIL": "--start"})
    assert_refused(flagprof("steps", "profile"), "no data")
    assert kernels_by_step() == {1: None, 2: None}


@pytest.mark.parametrize("profiler", ["hipprof", "rocprofv3"])
def test_signals_never_reach_the_writer_of_the_report(profiler, tmp_path):
    flags = window(1, 3, f"--profiler={profiler}")
    process = start(WRAPPER, BARE_LOOP, *flags, env={"FAKE_FINISH_SECONDS": 2}, start_new_session=True)
    wait_for(Path("writing").exists)
    os.killpg(process.pid, signal.SIGTERM)
    os.killpg(process.pid, signal.SIGKILL)
    finish(process)
    wait_for(lambda: not processes_in(tmp_path))
    assert kernels_by_step() == {1: 3, 2: 3}
    assert next(Path("profile").glob("*/*/finisher.json"))


def test_a_report_that_never_finishes_is_given_up(tmp_path):
    result = wrapped(BARE_LOOP, *HIPPROF, "--profile-finish-timeout=1", env={"FAKE_FINISH_SECONDS": 600})
    assert (result.returncode, processes_in(tmp_path)) == (0, [])
    assert "Raise profile_finish_timeout" in result.stderr


# The trainer's parent is flagprof's shim, whose parent is the profiler.
KILL_THE_PROFILER = """
shim_status = Path(f"/proc/{os.getppid()}/status").read_text().splitlines()
(parent_line,) = [line for line in shim_status if line.startswith("PPid:")]
os.kill(int(parent_line.removeprefix("PPid:")), signal.SIGKILL)
"""


def test_training_outlives_its_profiler():
    result = wrapped(BARE_LOOP, *at(4, KILL_THE_PROFILER), *HIPPROF)
    assert_trained(result)
    assert "ended with status -9" in result.stderr


def test_a_crash_is_not_hidden_by_hipprofs_status():
    assert wrapped("-c", "import os; os.abort()", *HIPPROF).returncode == -signal.SIGABRT


@pytest.mark.parametrize(("profiler", "unassigned"), [("rocprofv3", 0), ("rocprof-sys", 12)])
def test_older_releases_without_selected_regions(profiler, unassigned):
    result = wrapped(BARE_LOOP, *window(1, 3, f"--profiler={profiler}"), env={"FAKE_OLD": 1})
    assert result.returncode == 0, result.stderr
    assert kernels_by_step() == {1: 3, 2: 3}
    assert only_rank()["unassigned_kernels"] == unassigned


def test_rocprof_sys_gets_its_window_though_its_short_help_has_no_selected_regions():
    assert "--selected-regions" not in run("rocprof-sys-run", "--help").stdout
    result = wrapped(BARE_LOOP, *window(1, 3, "--profiler=rocprof-sys"))
    assert result.returncode == 0, result.stderr
    assert (kernels_by_step(), only_rank()["unassigned_kernels"]) == ({1: 3, 2: 3}, 0)


def test_a_rocprof_sys_that_rejects_a_help_topic_is_asked_for_its_plain_help():
    tool = write_tool('[ "$1" = --help ] && FAKE_OLD=1 exec rocprof-sys-run --help; echo unknown option; exit 1')
    assert inspect("rocprof-sys", rocprof_sys_bin_path=tool).offers("--output")


@pytest.mark.parametrize(
    ("words", "starts_paused"),
    [
        ("--selected-regions", True),
        ("--selected-regions=true", True),
        ("--selected-regions false", False),
        ("--selected-regions --stats", True),
    ],
)
def test_rocprofv3_is_paused_once_whatever_value_selected_regions_has(words, starts_paused):
    result = wrapped(BARE_LOOP, *window(1, 3, "--profiler=rocprofv3", f"--rocprofv3-args={words}"))
    assert result.returncode == 0, result.stderr
    assert manifests()[0]["tool"]["starts_paused"] == starts_paused
    assert (kernels_by_step(), only_rank()["unassigned_kernels"]) == ({1: 3, 2: 3}, 0)


def test_rocprofv3_without_markers_is_refused():
    result = wrapped(BARE_LOOP, *window(1, 3, "--profiler=rocprofv3", "--rocprofv3-args=--marker-trace off"))
    assert_refused(result, "turns --marker-trace off")


@pytest.mark.parametrize(
    ("profiler", "words"),
    [
        ("hipprof", "--flush"),
        ("hipprof", "--db-path old"),
        ("hipprof", "--db-merge old"),
        ("rocprofv3", "-p 1:2:1"),
        ("rocprofv3", "--pid 0"),
        ("rocprofv3", "--attach=0"),
        ("rocprof-sys", "-w 5"),
        ("rocprof-sys", "--wait 5"),
        ("rocprof-sys", "-d 5"),
        ("rocprof-sys", "--duration 5"),
        ("rocprof-sys", "--periods 1:2"),
        ("rocprof-sys", "--trace-wait 5"),
        ("rocprof-sys", "--trace-duration=5"),
        ("rocprof-sys", "--trace-periods 1:2"),
        ("rocprof-sys", "--fork"),
        ("rocprof-compute", "-d elsewhere"),
        ("rocprof-compute", "--attach-pid 0"),
    ],
)
def test_an_option_that_takes_the_window_the_output_or_the_trainer_is_refused(profiler, words):
    result = wrapped("-c", "pass", "--profile", f"--profiler={profiler}", f"--{profiler}-args={words}")
    option = re.split("[ =]", words)[0]
    assert_refused(result, f"has {option},", "Remove it")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("  --stats [BOOL]        Totals", True),
        ("  -S [BOOL], --stats [BOOL]", True),
        ("  -S , --stats          Totals", True),
        ("    -S, --stats         Totals (max: 1)", True),
        ("\t-S, --stats=", True),
        ("  \x1b[1;32m-S\x1b[0m, \x1b[1;36m--stats\x1b[0m \x1b[1;33m[BOOL]\x1b[0m", True),
        ("  --stats-file FILE     Where totals go", False),
        ("  --summary             Replaces --totals, --stats and others", False),
        ("  --summary <name> - what --stats was.", False),
        ("                        --stats is no longer accepted", False),
        ("\t   --stats is no longer accepted", False),
        ("    $ rocprofv3 --stats -- ./program", False),
    ],
)
def test_an_option_is_offered_where_the_help_lists_it_and_not_where_it_speaks_of_it(line, offered):
    Path("line").write_text(f"{line}\n")
    tool = write_tool("printf '  --kernel-trace\\n  --marker-trace\\n  --output-format\\n'; cat line")
    assert inspect("rocprofv3", rocprofv3_bin_path=tool).offers("--stats") == offered


@needs_shared
def test_hipprofs_command_is_the_same_from_its_real_help():
    domains = ["HIP", "HIPTX", "RCCL", "HSA"]
    real = inspect("hipprof", hipprof_bin_path=write_tool(f"cat '{HIPPROF_HELP}'"), hipprof_trace=domains)
    command = find_launcher("hipprof").launch(real).command[1:]
    assert command == find_launcher("hipprof").launch(inspect("hipprof", hipprof_trace=domains)).command[1:]
    assert {"--hiptx-trace", "--group-stream", "--segment-size", "-d"} <= set(command)
    takes_value = hipprof_options(HIPPROF_HELP.read_text())
    assert all(map(real.offers, takes_value))
    while command:
        option = command.pop(0)
        if takes_value[option]:
            value = command.pop(0)
            assert not value.startswith("-")


@needs_shared
def test_the_hipprof_stand_in_has_only_real_options():
    ours = hipprof_options(run("hipprof", "-h").stdout)
    assert {"--session-client", "--start", "--stop", "--flush"} <= ours.keys()
    assert ours.items() <= hipprof_options(HIPPROF_HELP.read_text()).items()


def test_rocprof_sys_keeps_the_users_settings_and_its_environment_stays_out():
    env = {"ROCPROFSYS_CONFIG_FILE": "mine.cfg", "PASSWORD": "hunter2"}
    wrapped(BARE_LOOP, *window(1, 3, "--profiler=rocprof-sys", "--rocprof-sys-args=--sample cputime"), env=env)
    assert Path("settings").read_text() == "--sample cputime mine.cfg"
    ours = b"".join(path.read_bytes() for path in Path("profile").glob("*/*/*") if path.is_file())
    assert b"hunter2" not in ours + flagprof("steps", "profile", "--json").stdout.encode()


@pytest.mark.parametrize(
    ("script", "flags", "phrase"),
    [
        (None, ["--hipprof-bin-path=/nowhere/hipprof"], "is not found. Set hipprof_bin_path"),
        ("echo 'error while loading shared libraries: libLLVM-17git.so'; exit 127", [], "dcc/lib"),
        ("echo --hip-trace", [], "too old"),
        (None, ["--hipprof-args=--bogus"], "unknown option --bogus"),
        (None, ["--hipprof-args=--exit"], "Remove it"),
        (None, ["--hipprof-trace=CUDA"], "Choose from"),
        (None, ["--hipprof-output-dir=/proc/nowhere"], "cannot be written"),
    ],
)
def test_a_profiler_that_cannot_work_is_refused_before_training(script, flags, phrase):
    if script:
        flags = [f"--hipprof-bin-path={write_tool(script)}"]
    result = wrapped("-c", "print('trained')", *HIPPROF, *flags)
    assert_refused(result, phrase)
    assert result.stdout == ""


def test_rocprof_compute_runs_the_trainer_once_on_the_chosen_rank(tmp_path):
    result = torchrun(LOOP, *window(1, 3, "--profiler=rocprof-compute", "--profile-ranks=1"))
    assert (result.returncode, processes_in(tmp_path)) == (0, []), result.stderr
    assert Path("passes").read_text() == "1"
    assert "flagprof roofline" in flagprof("steps", "profile").stderr
    assert len(ask("roofline", "profile")["points"]) == 18


@pytest.mark.parametrize("env", [{"FAKE_OLD": 1}, {"SLURM_PROCID": 0}], ids=["with --path", "in a folder of the rank"])
def test_rocprof_compute_takes_a_set_of_counters(env):
    flags = window(1, 3, "--profiler=rocprof-compute", "--rocprof-compute-args=--set compute_thruput_flops")
    result = wrapped(BARE_LOOP, *flags, env=env)
    assert result.returncode == 0, result.stderr
    assert Path("passes").read_text() == "1"
    assert len(ask("roofline", "profile")["points"]) == 18


@pytest.mark.parametrize(
    "flags",
    [
        ["--profiler=rocprof-compute"],
        ["--profiler=rocprofv3", "--rocprofv3-args=--pmc A --pmc B"],
        ["--profiler=hipprof", "--hipprof-args=--pmc-read --pmc-write"],
    ],
)
def test_a_mode_that_reruns_the_trainer_is_refused(flags):
    result = wrapped(BARE_LOOP, "--profile", *flags, env={"FAKE_OLD": 1, "RANK": 0, "WORLD_SIZE": 2})
    assert_refused(result, "reruns the trainer")


def test_one_pass_of_counters_keeps_the_counts_but_not_the_verdict():
    assert wrapped(BARE_LOOP, *window(1, 3, "--profiler=rocprofv3", "--rocprofv3-args=--pmc A B")).returncode == 0
    assert (kernels_by_step(), only_rank()["completeness"]) == ({1: 3, 2: 3}, "unknown")
    assert "--selected-regions" not in manifests()[0]["tool"]["command"]


def test_profile_alone_signals_an_outer_nsys(nsys):
    outer = ["nsys", "profile", "--trace=nvtx", "--sample=none", "--cpuctxsw=none", "-o", "outer"]
    assert run(*outer, WRAPPER, LOOP, *window(1, 3)).returncode == 0
    assert "nsys of its own" in flagprof("steps", "profile").stderr
    assert counted_steps(ask("steps", "outer.nsys-rep")["ranks"][0]) == [1, 2]
