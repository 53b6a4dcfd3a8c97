"""Every verdict of the doctor, from its real probe, on a stand-in GPU under the stand-in rocprofv3."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from flagprof.doctor.examine import Diagnosis, Examination, Health
from flagprof.doctor.phases import Phase, Workload
from flagprof.output.doctor import show_diagnosis
from flagprof.output.text import Page
from support import TESTS, assert_refused, flagprof, processes_in, wait_for

pytestmark = pytest.mark.usefixtures("vendors")


def doctor(*options, **env):
    env["PYTHONPATH"] = TESTS / "standins" / "gpu_torch"
    return flagprof("doctor", "--profiler=rocprofv3", *options, env=env)


def counts(result):
    return [(phase["traced"], phase["launched"]) for phase in json.loads(result.stdout)["profilers"][0]["phases"]]


@pytest.mark.parametrize(
    ("fault", "verdict", "status", "traced"),
    [
        ("", "healthy", 0, [512, 512]),
        ("graph", "loses_graph_kernels", 10, [512, 448]),
        ("eager", "loses_eager_kernels", 11, [448, 512]),
        ("nothing", "traces_nothing", 12, [0, 0]),
        ("hang", "hangs", 13, [512, None]),
        ("crash", "probe_failed", 2, [512, None]),
    ],
)
def test_verdicts(fault, verdict, status, traced, tmp_path):
    result = doctor("--json", f"--timeout={20 if fault == 'hang' else 120}", FAKE_FAULT=fault)
    assert (json.loads(result.stdout)["verdict"], result.returncode) == (verdict, status)
    assert [count for count, _ in counts(result)] == traced
    wait_for(lambda: not processes_in(tmp_path))


@pytest.mark.parametrize("options", [[], ["--all"]])
def test_no_gpu(options):
    result = flagprof("doctor", *options, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (result.returncode, "sees no GPU" in result.stdout) == (14, True)


def test_the_options_reach_the_probe_and_a_small_graph_passes_on_a_broken_runtime():
    result = doctor(
        "--nodes=4", "--replays=3", "--keep=kept", "--rocprofv3-args=--kernel-trace", "--json", FAKE_FAULT="graph"
    )
    assert (result.returncode, counts(result)) == (0, [(12, 12), (12, 12)])
    manifest = json.loads(next(Path("kept").rglob("manifest.json")).read_text())
    assert manifest["plan"]["tool"]["arguments"] == ["--kernel-trace"]


def test_a_shadowing_copy_is_found_and_the_printed_repair_replaces_it(fake_gpu):
    bundled, system = Path("my env/site-packages/torch/lib/libroctracer64.so"), Path("rocm/lib/libroctracer64.so.4")
    for path in (bundled, system):
        path.parent.mkdir(parents=True)
        shutil.copy(fake_gpu, path)
    system.write_bytes(system.read_bytes() + b"the fix")
    env = {"FAKE_BUNDLED": bundled.absolute(), "ROCM_PATH": Path("rocm").absolute()}
    said = doctor(FAKE_FAULT="graph", **env).stdout
    assert "shadows the system's" in said
    assert "good only for one check" in said
    subprocess.run(next(line for line in said.splitlines() if line.startswith("  cp ")), shell=True, check=True)
    assert "same as the system's" in doctor(**env).stdout


def test_bad_options_are_refused():
    assert_refused(doctor("--rocprofv3-bin-path=/nowhere"), "is not found")
    assert_refused(doctor("--bogus"), "no option --bogus")


@pytest.mark.parametrize(
    ("profiled_ms", "unprofiled_ms", "shown"),
    [
        (137, [100, 101, 99, 100], "+37% (noise 3%)"),
        (101, [100, 101, 99, 100], "+1% (noise 3%)"),
        (78, [100, 130, 80, 90], "cannot tell"),
        (120, [100, 130, 80, 90], "cannot tell"),
        (78, [100, 101, 99, 100], "cannot tell"),
    ],
)
def test_an_overhead_comes_with_its_noise(capsys, profiled_ms, unprofiled_ms, shown):
    examination = Examination("torch", Health.HEALTHY, [Phase(Workload.TRAINING, 1, 1, profiled_ms * 10**6)])
    examination.measure_overhead([each * 10**6 for each in unprofiled_ms])
    show_diagnosis(Page(), Diagnosis(profilers=[examination]))
    assert shown in capsys.readouterr().out
    assert (examination.overhead is None) == (shown == "cannot tell")
