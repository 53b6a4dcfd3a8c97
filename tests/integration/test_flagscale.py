"""FlagScale's layout and launcher, by what they hand to a rank. tools/flagscale_acceptance.py runs the real one."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from support import (
    BARE_LOOP,
    ROOT,
    TESTS,
    WRAPPER,
    ask,
    counted_steps,
    flagprof,
    manifests,
    run,
    torchrun,
    window,
    wrapped,
)

ENTRYPOINT = "flagscale/train/megatron/train_gpt.py"
SHOW = (
    "import json, os, sys; json.dump([sys.argv[1:], os.getcwd()], open(os.environ['SEEN'] + os.environ['RANK'], 'w'))"
)


def checkout(folder, trainer=SHOW):
    """The trainer imports a module of `megatron.training` that only the checkout has."""
    package = Path(folder, "flagscale", "train", "megatron")
    (package / "training").mkdir(parents=True)
    for name in ("__init__.py", "training/__init__.py", "training/of_the_checkout.py"):
        (package / name).touch()
    Path(folder, ENTRYPOINT).write_text(f"import megatron.training.of_the_checkout\n{trainer}")


def experiment(backend="megatron", runner=None, model=None, **top):
    envs = {"SEEN": os.path.abspath("seen"), "FLAGPROF_CONFIG": "${hydra:runtime.output_dir}/.hydra/config.yaml"}
    task = {"type": "train", "backend": backend, "entrypoint": ENTRYPOINT}
    config = {
        "experiment": {"exp_dir": "out", "task": task, "runner": runner or {}, "envs": envs},
        "train": {"model": {"profile": True} | (model or {})},
    }
    Path("job.yaml").write_text(json.dumps(config | top))
    return "job.yaml"


def seen(rank=0):
    return json.loads(Path(f"seen{rank}").read_text())


def test_run_imports_the_checkouts_own_megatron_gives_it_its_folders_and_prefixes_its_lines():
    checkout(".", f"{SHOW}; print('hello')")
    result = flagprof("run", experiment(runner={"tee": 3, "log_line_prefix_template": r"<rank \${rank}>"}))
    assert result.returncode == 0, result.stderr
    arguments, _ = seen()
    assert arguments[arguments.index("--tensorboard-dir") + 1] == os.path.abspath("out/tensorboard")
    assert "<rank 0>hello" in result.stdout


def test_each_node_gets_its_device_type_and_its_build_dir(monkeypatch):
    monkeypatch.setenv("PATH", f"{TESTS / 'standins' / 'ssh'}{os.pathsep}{os.environ['PATH']}")
    checkout(".")
    checkout("other build")
    Path("hosts").write_text("one slots=1 type=A100\ntwo slots=1 type=BW1000\n")
    config = experiment(
        runner={"hostfile": "hosts", "master_addr": "127.0.0.1"},
        model={"hetero_current_device_type": "A100"},
        device_type_specific={"BW1000": {"build_dir": "other build"}},
    )
    result = flagprof("run", config)
    assert result.returncode == 0, result.stdout + result.stderr
    for rank, (kind, folder) in enumerate([("A100", "."), ("BW1000", "other build")]):
        arguments, started_in = seen(rank)
        assert arguments[arguments.index("--hetero-current-device-type") + 1] == kind
        assert started_in == os.path.abspath(folder)
        assert "--build-dir" not in arguments


def test_a_native_task_gets_the_composed_configuration(cli):
    checkout(".")
    assert cli("run", experiment("native", model={"lr": 1}), "--dry-run").returncode == 0
    assert not Path("out").exists()
    assert flagprof("run", "job.yaml", "train.model.lr=2").returncode == 0
    ((argument,), _) = seen()
    assert yaml.safe_load(Path(argument.removeprefix("--config-file=")).read_text())["train"]["model"]["lr"] == 2


@pytest.mark.parametrize("given", ["relative", "absolute"])
def test_the_saved_configuration_of_a_relative_exp_dir(given, tmp_path):
    """The rank runs in FlagScale's folder, where an earlier job has left a file of the same name."""
    for folder, start in (("user", 5), ("package", 1)):
        saved = Path(folder, "out/hydra/.hydra")
        saved.mkdir(parents=True)
        config = {"experiment": {"exp_dir": "out"}, "train": {"profile": True, "profile_step_start": start}}
        (saved / "config.yaml").write_text(json.dumps(config))
        (saved / "hydra.yaml").write_text(json.dumps({"hydra": {"runtime": {"cwd": str(tmp_path / folder)}}}))
    env = {
        "FLAGPROF_CONFIG": Path("" if given == "relative" else tmp_path / "user", "out/hydra/.hydra/config.yaml"),
        "TORCHELASTIC_ERROR_FILE": tmp_path / "user/out/logs/details/host_0_localhost/attempt_0/0/error.json",
    }
    assert wrapped("-c", "pass", env=env, cwd="package").returncode == 0
    assert manifests("user/out/profile")[0]["plan"]["window"]["start"] == 5


def hipprof_launcher():
    return {
        "PYTHON_EXEC": TESTS / "standins" / "flagscale_hipprof" / "python_exec",
        "HIPPROF_REAL_PYTHON": "flagprof-python",
        "HIPPROF_BIN_PATH": shutil.which("hipprof"),
        "HIPPROF_OUTPUT_DIR": "hipprof output",
    }


@pytest.mark.parametrize("ranks", ["1", "last"], ids=["wrapped by FlagScale", "a choice that only flagprof knows"])
def test_under_flagscales_hipprof_launcher_each_chosen_rank_has_one_hipprof(vendors, ranks):
    result = torchrun(
        BARE_LOOP, *window(1, 3, "--use-hipprof-profiler", "--profile-ranks", ranks), env=hipprof_launcher()
    )
    assert result.returncode == 0, result.stderr
    (rank,) = ask("steps", "profile")["ranks"]
    assert (rank["rank"], counted_steps(rank), rank["kernels"], rank["completeness"]) == (1, [1, 2], 6, "complete")
    assert len(list(Path().rglob("result.db"))) == 1
    assert [line.split()[1] for line in Path("calls").read_text().splitlines()] == ["--start", "--stop", "--flush"]


@pytest.mark.timeout(60)
@pytest.mark.parametrize("variable", ["HIPPROF_REAL_PYTHON", "FLAGPROF_PYTHON"])
@pytest.mark.parametrize("wrapper", [WRAPPER, ROOT / "launch" / "flagprof-python"], ids=["installed", "checkout"])
def test_the_wrapper_is_never_its_own_python(variable, wrapper):
    env = {variable: wrapper, "PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"}
    assert run(wrapper, "-c", "print('trained')", "--profile", env=env).stdout == "trained\n"
    assert len(manifests()) == 1


def test_ranks_that_each_have_a_hipprof_above_them_make_one_run(vendors):
    assert torchrun(BARE_LOOP, *window(1, 3, "--use-hipprof-profiler"), env=hipprof_launcher()).returncode == 0
    found = ask("steps", "profile")
    assert ([rank["rank"] for rank in found["ranks"]], found["other_runs"]) == ([0, 1], [])
