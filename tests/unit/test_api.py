import inspect
import os
import pickle
import pkgutil
import pty
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import typer

import flagprof
from flagprof.cli import VERBS, app_of
from flagprof.cli.reading import PRESENTATION
from flagprof.output.progress import progress_bar
from support import DATA, run
from synthetic import steady

COMMANDS = typer.main.get_command(app_of(VERBS)).commands
QUESTIONS = sorted(COMMANDS.keys() - {"demo", "doctor", "run", "trigger"})
"""The others start or steer a job."""


@pytest.fixture
def jobs():
    for name, gemm_us in {"base": 100, "again": 101, "new": 150}.items():
        for rank in range(2):
            steady([("gemm", gemm_us), ("add", 20)], rank=rank).write(f"{name}/rank-{rank}.json")
    Path("mine.yaml").write_text("sums: add")
    Path("counters.csv").write_text(
        "Dispatch_ID,Kernel_Name,Start_Timestamp,End_Timestamp,SQ_INSTS_VALU_MFMA_MOPS_BF16\n"
        "1,k,10,20,8\n2,k,30,50,8\n3,other,60,70,4\n"
    )


@pytest.mark.parametrize(
    ("words", "paths", "options"),
    [
        ("steps base", ["base"], {}),
        ("steps base --rank 1 --step-pattern Step", ["base"], {"rank": 1, "step_pattern": "Step"}),
        ("steps base --step-pattern (?i)STEP", ["base"], {"step_pattern": re.compile("STEP", re.IGNORECASE)}),
        ("steps base --categories mine.yaml --no-cache", ["base"], {"categories": "mine.yaml", "no_cache": True}),
        ("kernels base --rank 0 --step 1-2", ["base"], {"rank": "0", "step": range(1, 3)}),
        ("kernels base --rank 0 --step 1-2", [Path("base")], {"rank": np.int64(0), "step": np.arange(1, 3)}),
        ("kernels base --by category --categories mine.yaml", ["base"], {"by": "category", "categories": "mine.yaml"}),
        ("ranks base", ["base"], {}),
        ("diff base new", ["base", "new"], {}),
        ("diff base.json new", ["base.json", "new"], {}),
        ("diff base new --base again", ["base", "new"], {"base_repeats": ["again"]}),
        ("diff base new --kernel-threshold 80", ["base", "new"], {"kernel_threshold": 80}),
        ("diff base --new-step 2-3", ["base"], {"new_step": [2, 3]}),
        ("diff base --base-rank 0", ["base"], {"base_rank": 0}),
        (
            "roofline counters.csv --dispatch 1 2 --by-kernel --arch gfx942 --mem-level L2 --peak-tflops 9",
            ["counters.csv"],
            {"dispatch": [1, 2], "by_kernel": True, "arch": "gfx942", "mem_level": "l2", "peak_tflops": 9},
        ),
        (
            "roofline counters.csv --device MI300X -o out.svg",
            ["counters.csv"],
            {"device": "MI300X", "output": "out.svg"},
        ),
        ("baseline base -o out.json", ["base"], {"output": "out.json"}),
        ("baseline base again -o out.json --rank 1", [["base", "again"]], {"output": "out.json", "rank": 1}),
        ("export base -o out.json --step 1", ["base"], {"output": "out.json", "step": 1}),
        ("export base -o out.csv --table events", ["base"], {"output": "out.csv", "table": "events"}),
        ("report base new -o out.html", ["base", "new"], {"output": "out.html"}),
    ],
)
def test_each_function_returns_what_its_command_prints(cli, capsys, jobs, words, paths, options):
    cli("baseline", "base", "-o", "base.json")
    result = getattr(flagprof, words.split()[0])(*paths, **options)
    said = capsys.readouterr()
    if "output" in options:
        Path(options["output"]).unlink()
    printed = cli(*words.split(), "--json")
    assert result == printed.json
    assert said.out == ""
    assert said.err.splitlines() == [line for line in printed.stderr.splitlines() if not line.startswith("Wrote")]


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_function_has_its_commands_options_and_defaults(name):
    flags = {flag.name: flag for flag in COMMANDS[name].params if flag.name not in PRESENTATION}
    parameters = inspect.signature(getattr(flagprof, name)).parameters
    assert parameters.keys() == flags.keys()
    for flag in flags.values():
        parameter = parameters[flag.name]
        assert (parameter.kind is parameter.KEYWORD_ONLY) == (flag.param_type_name == "option"), flag.name
        if flag.required:
            assert parameter.default is parameter.empty, flag.name
        else:
            assert str(parameter.default) == str(flag.default), flag.name


def test_only_presentation_is_left_to_the_commands():
    left_out = {flag.opts[0] for name in QUESTIONS for flag in COMMANDS[name].params if flag.name in PRESENTATION}
    assert left_out == {"--json", "--top", "--markdown", "--breakdown", "--check", "--follow", "--prometheus"}


@pytest.mark.parametrize("name", QUESTIONS)
def test_every_parameter_refuses_a_value_of_another_type(jobs, name):
    function = getattr(flagprof, name)
    parameters = inspect.signature(function).parameters
    usable = {"path": "base", "paths": "base", "base": "base", "new": "new", "output": "out.csv"}
    given = {key: value for key, value in usable.items() if key in parameters}
    for parameter in parameters:
        with pytest.raises(flagprof.FlagprofError, match="<object object"):
            function(**given | {parameter: object()})
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("name", "options", "phrase"),
    [
        ("diff", {"new": "new", "wall_threshold": -1}, "0 or more"),
        ("diff", {"new": "new", "count_threshold": float("nan")}, "not a number"),
        ("diff", {"new": "new", "kernel_threshold": True}, "no number"),
        ("diff", {"run": ["a", "b", "c"]}, "more than twice"),
        ("diff", {}, "nothing to compare"),
        ("roofline", {"mem_level": "L3"}, "HBM, L2, L1, LDS"),
        ("roofline", {"dispatch": []}, "at least one"),
        ("export", {"output": "out.csv", "table": "ranks"}, "steps, kernels, events"),
        ("export", {"output": "out\0.csv"}, "no path"),
        ("baseline", {"output": "mine.yaml"}, "exists"),
        ("steps", {"rank": 1.5}, "no choice of ranks"),
    ],
)
def test_a_value_out_of_range_names_the_fix(jobs, name, options, phrase):
    with pytest.raises(flagprof.FlagprofError, match=phrase):
        getattr(flagprof, name)("base", **options)


def test_a_baseline_of_nothing_is_refused():
    with pytest.raises(flagprof.FlagprofError, match="nothing to save"):
        flagprof.baseline([], output="base.json")


def test_the_error_for_a_run_with_no_data_gives_the_cause():
    shutil.copytree(DATA / "format1" / "run", "profile", ignore=shutil.ignore_patterns("*.parquet", "*.gz", "*.jsonl"))
    with pytest.raises(flagprof.FlagprofError, match=r"holds no data.*steps.jsonl is missing") as raised:
        flagprof.kernels("profile")
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_function_can_be_sent_to_another_process(name):
    function = getattr(flagprof, name)
    assert pickle.loads(pickle.dumps(function)) is function


def test_a_terminal_sees_progress_and_standard_output_does_not(jobs):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "flagprof", "steps", "base", "--json", "--no-cache"]
    environment = os.environ | {"TERM": "xterm"}
    on_terminal = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=terminal, env=environment, text=True, check=True
    )
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert "Reading" in shown and "1/2" in shown
    assert shown.endswith("\x1b[2K")  # The line is erased.
    in_log = run(*command)
    assert (in_log.stdout, in_log.stderr) == (on_terminal.stdout, "")


def test_the_progress_bar_starts_no_thread(monkeypatch):
    screen, terminal = pty.openpty()
    with open(screen), open(terminal, "w") as stream:
        monkeypatch.setattr(sys, "stderr", stream)
        before = set(threading.enumerate())
        with progress_bar("Reading") as progress:
            progress(1, 2)
            assert set(threading.enumerate()) <= before


def test_the_command_line_starts_without_heavy_imports():
    code = "import sys, flagprof.cli, flagprof.output.json; flagprof.cli.main(['--help']); print(*sys.modules)"
    loaded = run(sys.executable, "-c", code).stdout.splitlines()[-1].split()
    assert "typer" in loaded
    assert not {"numpy", "msgspec", "rich.progress", "flagprof.api"}.intersection(loaded)


@pytest.mark.parametrize("verb", ["steps", "kernels", "explain"])
def test_a_question_about_a_trace_loads_nothing_of_run_directories(verb):
    code = "import sys, flagprof.cli; assert flagprof.cli.main(sys.argv[1:]) == 0; print(*sys.modules)"
    loaded = run(sys.executable, "-c", code, verb, str(steady().write())).stdout.splitlines()[-1].split()
    assert "numpy" in loaded
    assert not {"flagprof.store.folder", "flagprof.config.plan", "pyarrow"}.intersection(loaded)


@pytest.mark.parametrize("options", [{"by": "colour"}, {"rank": 5}, {"step": []}, {"run": "x"}, {"step_pattern": "("}])
def test_bad_input_raises(options):
    with pytest.raises(flagprof.FlagprofError):
        flagprof.kernels(steady().write(), **options)


def test_a_path_of_another_type_raises():
    with pytest.raises(flagprof.FlagprofError, match="is no path"):
        flagprof.diff(["a", "b"], "c")


def test_importing_the_package_loads_nothing_else():
    code = "import sys; before = set(sys.modules); import flagprof; print(*set(sys.modules) - before)"
    assert run(sys.executable, "-c", code).stdout.split() == ["flagprof"]


def test_no_public_name_is_hidden_by_a_module():
    assert not {module.name for module in pkgutil.iter_modules(flagprof.__path__)} & set(flagprof.__all__)


def test_every_public_name_loads():
    assert all(getattr(flagprof, name) for name in flagprof.__all__)
