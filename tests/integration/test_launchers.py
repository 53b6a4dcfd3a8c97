"""The wrapper under real launchers other than torchrun."""

import importlib.util
import shlex
import sys
from pathlib import Path

import pytest

from loopback import isolated, need, sbatch
from support import BARE_LOOP, LOOP, ROOT, SCRIPTS, TORCHRUN, WRAPPER, ask, counted_steps, manifests, window

# Debian's names, under which both can be installed at once.
MPIRUN = {"Open MPI": ["mpirun.openmpi", "--oversubscribe"], "MPICH": ["mpiexec.hydra"]}
ALONE = SCRIPTS / "lone_loop.py"


def captured(path="profile"):
    """The ranks of the only run, each of which has the whole window."""
    found = ask("steps", path)
    assert (found["completeness"], found["missing_ranks"], found["other_runs"]) == ("complete", [], [])
    assert all(counted_steps(rank) == [1, 2] for rank in found["ranks"])
    return [rank["rank"] for rank in found["ranks"]]


def places(path):
    """The rank and the job's size in each folder of the only run, for a script that does not train."""
    found = ask("steps", path)
    assert (found["missing_ranks"], found["other_runs"]) == ([], [])
    return sorted((manifest["rank"], manifest["world_size"]) for manifest in manifests(path))


def runs(path="profile"):
    return sorted(folder.name for folder in Path(path).iterdir())


def idle(folder, ranks):
    return shlex.join([WRAPPER, "-c", "pass", "--profile", f"--profile-dir={folder}", f"--profile-ranks={ranks}"])


def batch(*lines):
    Path("job.sh").write_text("\n".join(["#!/bin/bash -e", *lines, ""]))
    result = sbatch("--nodes=2", "--ntasks=4", "job.sh")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("mpi", MPIRUN)
def test_mpirun_captures_the_chosen_ranks_in_one_run(mpi):
    need(MPIRUN[mpi][0])
    result = isolated(*MPIRUN[mpi], "-n", 3, WRAPPER, ALONE, *window(1, 3, "--profile-ranks", "one_per_node", "last"))
    assert result.returncode == 0, result.stderr
    assert (captured(), len(runs())) == ([0, 2], 1)


@pytest.mark.parametrize("mpi", MPIRUN)
def test_two_mpiruns_are_two_runs_and_an_inherited_rank_is_passed_over(mpi):
    need(MPIRUN[mpi][0])
    launch = f"{shlex.join(MPIRUN[mpi])} -n 3 {idle('profile', '1-2')}"
    result = isolated("sh", "-ec", f"{launch}; {launch}", env={"RANK": 0, "WORLD_SIZE": 2})
    assert result.returncode == 0, result.stderr
    assert [(manifest["rank"], manifest["attempt"]) for manifest in manifests()] == [(1, 0), (2, 0)] * 2
    assert len(ask("steps", "profile")["other_runs"]) == 1


def test_a_launcher_that_gives_no_size_is_refused():
    need("mpiexec.hydra")
    result = isolated("mpiexec.hydra", "-pmi-port", "-n", 2, WRAPPER, BARE_LOOP, "--profile")
    assert (result.returncode != 0, "Set WORLD_SIZE" in result.stderr, manifests()) == (True, True, [])


def test_the_job_file_for_srun_trains_and_captures():
    words = [LOOP, *window(1, 3, "--profile-ranks", "1", "last")]
    result = sbatch("--ntasks-per-node=2", ROOT / "launch" / "srun.sbatch", *words, env={"MASTER_ADDR": "127.0.0.1"})
    assert result.returncode == 0, result.stderr
    assert (captured(), runs()) == ([1, 3], ["slurm-1.0"])
    assert len(list(Path().glob("result*.json"))) == 4


def test_srun_and_plain_python_in_one_batch_script():
    batch(
        shlex.join(map(str, ["srun", WRAPPER, ALONE, *window(1, 3, "--profile-ranks=one_per_node")])),
        f"srun --distribution=cyclic {idle('cyclic', 'one_per_node')}",
        f"srun --ntasks=3 --mpi=pmi2 {idle('uneven', 'one_per_node')}",
        idle("plain", "last"),
        f"RANK=0 WORLD_SIZE=4 srun {idle('stale', '1')} 2>stale.log || true",
    )
    assert (captured(), runs()) == ([0, 2], ["slurm-1.0"])
    assert places("cyclic") == [(0, 4), (1, 4)]
    assert places("uneven") == [(0, 3), (2, 3)]
    assert places("plain") == [(0, 1)]
    assert "RANK says rank 0 of 4, but SLURM_PROCID says rank 1 of 4" in Path("stale.log").read_text()
    assert manifests("stale") == []


def test_launchers_inside_an_allocation_are_believed_over_slurm():
    need("mpirun.openmpi", "mpiexec.hydra")
    torchrun = shlex.join(map(str, [*TORCHRUN, "--nnodes=2", "--nproc-per-node=2", "--master-addr=127.0.0.1"]))
    Path("node.sh").write_text(f"exec {torchrun} --node-rank=$SLURM_PROCID --no-python {idle('torchrun', '1,last')}")
    batch(
        f"mpirun.openmpi {idle('openmpi', 'one_per_node,last')}",
        f"mpiexec.hydra {idle('mpich', 'one_per_node,last')}",
        "srun --ntasks=2 sh node.sh",
    )
    assert places("openmpi") == places("mpich") == [(0, 4), (2, 4), (3, 4)]
    assert (places("torchrun"), len(runs("torchrun"))) == ([(1, 4), (3, 4)], 1)


@pytest.mark.skipif(
    not importlib.util.find_spec("deepspeed"), reason="deepspeed is not installed; see docs/development.md"
)
def test_deepspeeds_launcher():
    Path("train.py").write_text(
        "import os, runpy, sys\n"
        "assert sys.argv[1:] == ['--local_rank=' + os.environ['LOCAL_RANK'], '--lr=1'], sys.argv\n"
        f"runpy.run_path({str(ALONE)!r}, run_name='__main__')"
    )
    launcher = [sys.executable, "-m", "deepspeed.launcher.runner", "--hostfile=none", "--num_gpus=3", "--no_python"]
    words = ["train.py", "--lr=1", *window(1, 3, "--profile-ranks", "one_per_node", "last")]
    env = {"DS_ACCELERATOR": "cpu", "LOCAL_SIZE": 3, "TRITON_CACHE_DIR": Path.cwd()}
    result = isolated(*launcher, WRAPPER, *words, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    assert (captured(), len(runs())) == ([0, 2], 1)
