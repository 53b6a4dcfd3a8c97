"""Profilers, a format and a trainer from another package, through the real wrapper. Nothing here needs torch."""

import configparser
import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from flagprof import extend
from support import ROOT, TESTS, WRAPPER, assert_refused, flagprof, manifests, run, window, wrapped

TOY = TESTS / "toy_plugin"
TRAINED = "trained to step 16 with []\n"


@pytest.fixture(autouse=True)
def _toy_job(monkeypatch):
    """Install the toy package, with room for broken ones beside it, and write a script that resumes at step 10."""
    Path("site").mkdir()
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(TOY), os.path.abspath("site")]))
    monkeypatch.setenv("PATH", os.pathsep.join([str(TOY / "bin"), os.environ["PATH"]]))
    Path("train.py").write_text("import toyframework\ntoyframework.Loop(finished_steps=10).fit(6)\n")


def install_broken(group, code):
    """A package `broken`, whose one entry point is its `DECLARED`."""
    metadata = Path("site/broken-1.0.dist-info")
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[flagprof.{group}]\nbroken = broken:DECLARED\n")
    Path("site/broken.py").write_text(textwrap.dedent(code))


def train(*words, **options):
    result = wrapped("train.py", *words, **options)
    assert (result.returncode, result.stdout) == (0, TRAINED), result.stderr
    assert "Traceback" not in result.stderr
    return result


def ask(*words):
    """In a process of its own, since a process lists its plugins once."""
    return json.loads(flagprof(*words, "--json").stdout)


def only_rank(path="profile"):
    (rank,) = ask("steps", path)["ranks"]
    return rank


def kernels_by_step(rank):
    return {step["step"]: step["kernels"] for step in rank["steps"]}


@pytest.mark.parametrize("profiler", ["toy", "toy-run"])
def test_a_plugins_profiler_captures_the_steps_of_a_plugins_trainer(profiler):
    train(*window(11, 13, "--profile-every=3", f"--profiler={profiler}"))
    rank = only_rank()
    assert kernels_by_step(rank) == {11: 3, 12: 3, 14: 3, 15: 3}
    assert (rank["step_source"], rank["completeness"], rank["warnings"]) == ("toy", "complete", [])
    assert manifests()[0]["versions"]["toyframework"] == "0.3"
    assert rank["unassigned_kernels"] == 2  # The evaluation between the two steps of each window.
    assert sum(path.read_text().count("phase:forward") for path in Path("profile").rglob("*.toy")) == 4


def test_a_plugins_format_is_read_from_a_file():
    train(*window(11, 13, "--profiler=toy"))
    shutil.copy(next(Path("profile").rglob("*.toy")), "copy.txt")
    assert kernels_by_step(only_rank("copy.txt")) == {11: 3, 12: 3}


def test_a_run_opens_where_its_plugin_is_not_installed(monkeypatch):
    train(*window(11, 13, "--profiler=toy-run"))
    monkeypatch.delenv("PYTHONPATH")
    assert kernels_by_step(only_rank()) == {11: 3, 12: 3}


@pytest.mark.parametrize(
    ("yaml", "flags"),
    [
        (None, ["--toy-run-args", "--label mine", "--toy-run-bin-path=own", "--profiler=toy_run"]),
        ("train: {profiler: toy-run, toy_run_args: [--label, mine], toy-run-bin-path: own}", []),
        ("flagprof: {profiler: toy-run, toy_run_args: --label mine}", ["--toy-run-bin-path=own"]),
        ("toy_run_bin_path: own", ["--toy-run-args=--label mine", "--profiler=toy-run"]),
    ],
)
def test_a_plugins_program_has_its_two_settings(yaml, flags):
    shutil.copytree(TOY / "bin", "own")
    env = {}
    if yaml:
        Path("job.yaml").write_text(yaml)
        env["FLAGPROF_CONFIG"] = "job.yaml"
    train(*window(11, 13, *flags), env=env)
    command = manifests()[0]["tool"]["command"]
    assert (command[0], command[-3:]) == (os.path.abspath("own/toy-run"), ["--label", "mine", "--"])


def test_run_gives_a_plugins_settings_to_its_program_and_not_to_the_trainer():
    job = {
        "experiment": {"task": {"entrypoint": "train.py"}},
        "train": {"model": {"profile": True, "profiler": "toy-run", "toy_run_args": "--label mine", "other_args": 1}},
    }
    Path("job.yaml").write_text(json.dumps(job))
    (rank,) = ask("run", "job.yaml", "--dry-run")["ranks"]
    assert rank["command"][0] == str(TOY / "bin" / "toy-run")
    assert rank["command"][3:] == ["--label", "mine", "--", sys.executable, "-u", "train.py", "--other-args", "1"]


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--profiler=toys"], "rocprof-compute, toy, toy-run."),
        (["--profiler=toy-run", "--toy-run-args=--output x"], "toy_run_args has --output"),
        (["--profiler=toy-run", "--toy-run-bin-path=/nowhere"], "Set toy_run_bin_path to a working toy-run"),
        (["--profiler=toy", "--toy-args=--fast"], "toy is no program of its own"),
        (["--profiler=toy", "--use-pytorch-profiler"], "Keep one"),
    ],
)
def test_bad_settings_of_a_plugin_are_refused(flags, phrase):
    assert_refused(wrapped("train.py", "--profile", *flags), phrase)


@pytest.mark.parametrize("way", ["flags", "file"])
def test_a_built_in_profiler_costs_the_wrapper_no_entry_points_and_no_backend(way):
    Path("job.yaml").write_text("train: {profile: true, profiler: nsys, profile_ranks: 0, use_checkpoint_args: true}")
    flags = ["--profile", "--profiler=nsys", "--profile-ranks=0", "--use-checkpoint-args"]
    env = {"RANK": 1, "WORLD_SIZE": 2}
    if way == "file":
        flags = []
        env["FLAGPROF_CONFIG"] = "job.yaml"
    install_broken("profilers", "")
    Path("site/broken-1.0.dist-info/entry_points.txt").write_text("[flagprof.profilers]\nA listing would warn of this")
    result = run(WRAPPER, "train.py", *flags, env=env | {"PYTHONPROFILEIMPORTTIME": 1})
    assert result.returncode == 0
    assert "flagprof.config.plan" in result.stderr
    assert "entry points" not in result.stderr
    assert "flagprof.capture.backends.base" not in result.stderr


PROGRAM = """
from flagprof.extend import Launcher, Profiler, Program
class Failing(Launcher):
    def build(self, setting):
        return 1 / 0
DECLARED = Profiler(name="broken", backend="broken:Missing", program=Program(binary="toy-run", launcher="broken:%s"))
"""


@pytest.mark.parametrize(
    ("code", "phrase"),
    [
        ("import missing_sdk", "The plugin broken (broken:DECLARED) cannot be loaded: ModuleNotFoundError"),
        ("raise SystemExit('no device')", "cannot be loaded: SystemExit('no device')"),
        ("DECLARED = 1", "is no Profiler"),
        ("from toyprof.profilers import INSIDE as DECLARED", "declares a profiler named 'toy'"),
        (PROGRAM % "Missing", "broken:Missing cannot be loaded"),
        (PROGRAM % "Program", "broken:Program is no Launcher"),
        (PROGRAM % "Failing", "The launcher of broken failed: ZeroDivisionError"),
    ],
    ids=["import", "exit", "type", "name", "no launcher", "launcher's type", "launcher raises"],
)
def test_a_broken_profiler_is_refused_before_training(code, phrase):
    install_broken("profilers", code)
    result = wrapped("train.py", "--profile", "--profiler=broken")
    assert_refused(result, phrase, "Upgrade or uninstall")
    assert result.stdout == ""


def test_a_broken_profiler_that_is_not_chosen_goes_unnoticed():
    install_broken("profilers", "import missing_sdk")
    assert "WARNING" not in train(*window(11, 13, "--profiler=toy")).stderr


BACKEND = """
from flagprof.extend import Profiler
from toyprof.backends import InsideBackend
class Failing(InsideBackend):
    def %s(self, *arguments, **options):
        raise OSError("no device")
DECLARED = Profiler(name="broken", backend="broken:Failing")
"""


@pytest.mark.parametrize("method", ["__init__", "prepare", "start", "open_range", "close_range", "stop", "finish"])
def test_a_failing_backend_is_recorded_and_training_goes_on(method):
    install_broken("profilers", BACKEND % method)
    train(*window(11, 13, "--profiler=broken"))
    assert "OSError: no device. Training goes on." in manifests()[0]["problems"][0]


def test_a_trainers_python_without_the_plugin_trains_and_says_so():
    """The wrapper finds the plugin. The trainer's Python gets a path with the framework alone."""
    shutil.copy(TOY / "toyframework.py", "site")
    python = Path("python").absolute()
    python.write_text(f'#!/bin/sh\nPYTHONPATH=${{PYTHONPATH%%:*}}:site exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    train(*window(11, 13, "--profiler=toy"), env={"FLAGPROF_PYTHON": python})
    assert "No package offers the profiler toy to this Python" in manifests()[0]["problems"][0]


TRAINER = """
from flagprof.extend import Trainer, after_import
def install(marks):
    %s
DECLARED = Trainer(source="broken", title="Broken", install=install, coordinates=%s)
"""


@pytest.mark.parametrize(
    ("code", "phrase"),
    [
        ("import missing_sdk", "The plugin broken (broken:DECLARED) cannot be loaded"),
        ("raise SystemExit(1)", "cannot be loaded: SystemExit(1)"),
        ("DECLARED = 1", "is no Trainer"),
        (TRAINER % ("1 / 0", None), "installing the adapter for Broken: ZeroDivisionError"),
        (TRAINER % ("after_import('toyframework', lambda module: module.Gone)", None), "attach to toyframework"),
        (TRAINER % ("pass", "lambda: 1 / 0"), "reading the trainer's versions: ZeroDivisionError"),
    ],
    ids=["import", "exit", "type", "install", "patch", "coordinates"],
)
def test_a_broken_trainer_is_a_warning_and_the_others_work(code, phrase):
    install_broken("trainers", code)
    assert phrase in train(*window(11, 13, "--profiler=toy")).stderr
    assert manifests()[0]["outcome"] == "captured"


def test_a_step_number_that_cannot_be_read_is_recorded():
    Path("train.py").write_text(
        "import toyframework\nloop = toyframework.Loop(finished_steps=float('inf'))\nloop.fit(2)\n"
    )
    assert wrapped("train.py", *window(11, 13, "--profiler=toy")).returncode == 0
    assert "reading the toy framework's step number: OverflowError" in manifests()[0]["problems"][0]


def test_damaged_entry_points_are_a_warning():
    install_broken("trainers", "")
    Path("site/broken-1.0.dist-info/entry_points.txt").write_text("[flagprof.trainers]\nno equals sign\n")
    assert "entry points cannot be read" in train("--profile").stderr


def test_the_doctor_lists_plugins_and_names_a_broken_one():
    install_broken("profilers", "import missing_sdk")
    Path("site/torch.py").write_text("raise ImportError")
    result = flagprof("doctor", "--all", "--json")
    not_installed = json.loads(result.stdout)["not_installed"]
    assert (result.returncode, "cannot be loaded" in not_installed["broken"]) == (14, True)
    assert not {"toy", "toy-run"} & set(not_installed)


def test_what_a_plugin_imports_in_the_trainer_needs_no_numpy():
    code = "import sys, toyprof.backends, toyprof.profilers, toyprof.trainer; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_name_for_plugins_can_be_imported():
    assert [getattr(extend, name).__name__ for name in extend.__all__] == extend.__all__


def test_the_toys_metadata_is_what_its_project_file_declares():
    tomllib = pytest.importorskip("tomllib", reason="Python 3.10 cannot read TOML")
    installed = configparser.ConfigParser()
    installed.read(TOY / "toyprof-1.0.dist-info" / "entry_points.txt")
    declared = tomllib.loads((TOY / "pyproject.toml").read_text())["project"]["entry-points"]
    assert {group: dict(installed[group]) for group in installed.sections()} == declared


def test_without_a_plugin_a_trainers_own_modules_are_not_hidden(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    Path("csv.py").write_text("MINE = 'mine'\n")
    Path("train.py").write_text("import csv\nprint(csv.MINE)\n")
    result = wrapped("train.py", *window(0, 1))
    assert (result.returncode, result.stdout) == (0, "mine\n"), result.stderr
