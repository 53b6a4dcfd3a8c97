"""A process's place in its job, from variables as the real launchers set them."""

import pytest

from flagprof.config.identity import Identity, find_run_id
from flagprof.config.selection import Ranks
from flagprof.errors import FlagprofError
from support import WRAPPER, assert_refused, manifests, run, wrapped


def variables(*texts):
    return dict(word.split("=") for text in texts for word in text.split())


BATCH = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=8"
SRUN = f"{BATCH} SLURM_STEP_ID=2 SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_STEP_NUM_TASKS=8 SLURM_STEP_TASKS_PER_NODE=4(x2)"
ONE_TASK_A_NODE = f"{BATCH} SLURM_STEP_ID=2 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=1(x2)"
SHELL = f"{BATCH} SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=1"
OPEN_MPI = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=4"
MPICH = "PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=4"
DEEPSPEED = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_SIZE=4 CROSS_RANK=1"
TORCHRUN = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 TORCHELASTIC_RUN_ID=none"


@pytest.mark.parametrize(
    "given",
    [
        *(f"{outer} {inner}" for outer in ("", BATCH, ONE_TASK_A_NODE, SHELL) for inner in (OPEN_MPI, MPICH)),
        *(f"{outer} {inner}" for outer in ("", ONE_TASK_A_NODE) for inner in (DEEPSPEED, TORCHRUN)),
        SRUN,
        f"{SRUN} PMI_RANK=5 PMI_SIZE=8 PMIX_RANK=5",
        f"{SRUN} RANK=5",
        f"{SRUN} RANK=5 WORLD_SIZE=8 LOCAL_RANK=0",
        f"{MPICH} RANK=5 WORLD_SIZE=8",
        f"{ONE_TASK_A_NODE} RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4",
        "PMI_ID=5 PMI_PORT=node:1 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=4 WORLD_SIZE=8",
    ],
)
def test_rank_5_of_8(given):
    assert Identity.from_environment(variables(given)) == Identity(5, 8, 1, 4)


@pytest.mark.parametrize("given", [BATCH, SHELL, "WORLD_SIZE=1 LOCAL_RANK=0", "MASTER_ADDR=node"])
def test_a_process_by_itself(given):
    assert Identity.from_environment(variables(given)) == Identity()


@pytest.mark.parametrize(
    ("given", "phrase"),
    [
        ("WORLD_SIZE=8", "no launcher has set a rank"),
        (f"{BATCH} WORLD_SIZE=8", "no launcher has set a rank"),
        ("LOCAL_RANK=3", "no launcher has set a rank"),
        (f"{SRUN} RANK=0 WORLD_SIZE=8", "RANK says rank 0 of 8, but SLURM_PROCID says rank 5 of 8"),
        ("PMIX_RANK=0", "Set WORLD_SIZE"),
        ("RANK=8 WORLD_SIZE=8", "ranks count from 0"),
        ("PMI_RANK=-1 PMI_SIZE=8", "ranks count from 0"),
        ("PMI_RANK=one PMI_SIZE=8", "The variable PMI_RANK"),
    ],
)
def test_a_rank_that_cannot_be_told_is_refused(given, phrase):
    with pytest.raises(FlagprofError, match=phrase):
        Identity.from_environment(variables(given))


def test_the_wrapper_needs_a_rank_only_to_profile():
    assert_refused(wrapped("-c", "print(1)", "--profile", env={"WORLD_SIZE": 2}), "rank cannot be told")
    assert (wrapped("-c", "print(1)", env={"WORLD_SIZE": 2}).stdout, manifests()) == ("1\n", [])


@pytest.mark.parametrize(
    ("given", "ranks", "phrase"),
    [
        ("RANK=0 WORLD_SIZE=8", "one_per_node", "Set LOCAL_RANK"),
        ("PMI_RANK=5 PMI_SIZE=8", "one_per_node", "Set LOCAL_RANK"),
        ("RANK=5", "last", "Set WORLD_SIZE"),
    ],
)
def test_a_choice_that_needs_what_no_launcher_said_is_refused(given, ranks, phrase):
    identity = Identity.from_environment(variables(given))
    assert identity.is_among(Ranks.parse([5, 7])) == (identity.rank == 5)
    with pytest.raises(FlagprofError, match=phrase):
        identity.is_among(Ranks.parse(ranks))


def run_id(given):
    env = variables(given)
    return find_run_id(Identity.from_environment(env), env)


def test_a_requeued_job_is_another_attempt_of_its_run():
    again = f"{SRUN} SLURM_RESTART_COUNT=2"
    assert run_id(again) == run_id(SRUN) == ("slurm-7.2", None)
    assert Identity.from_environment(variables(again)).restarts == 2


@pytest.mark.parametrize("outer", [BATCH, ONE_TASK_A_NODE, SHELL])
def test_mpiruns_nodes_share_a_rendezvous_whatever_step_they_are_in(outer):
    assert run_id(f"{outer} {OPEN_MPI} PMIX_NAMESPACE=4711")[1] == "slurm-7@4711"


def test_deepspeeds_local_rank_flag_goes_to_the_script():
    words = ["--local_rank=1", "-c", "import sys; print(sys.argv[1:])", "--lr=1", "--profile"]
    result = run(WRAPPER, *words, env=variables(DEEPSPEED))
    assert result.stdout == "['--local_rank=1', '--lr=1']\n"
    assert [(manifest["rank"], manifest["ranks_per_node"]) for manifest in manifests()] == [(5, 4)]
