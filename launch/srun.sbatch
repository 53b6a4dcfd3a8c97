#!/bin/bash
# A profiled job with one Slurm task for each rank, and no torchrun:
#   sbatch --nodes=8 launch/srun.sbatch pretrain_gpt.py [its flags] --profile --profile-ranks 0 8 56
# Add your partition, account and GPUs, and activate the trainer's environment before submitting.
#SBATCH --job-name=flagprof
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --exclusive
#SBATCH --time=01:00:00
# Stop the tasks two minutes before the limit, so that an open window can still be saved.
#SBATCH --signal=TERM@120

# flagprof reads Slurm's own variables. These are for the trainer's `init_process_group`.
export MASTER_ADDR=${MASTER_ADDR:-$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)}
export MASTER_PORT=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
srun --kill-on-bad-exit bash -c '
    export RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_STEP_NUM_TASKS LOCAL_RANK=$SLURM_LOCALID
    exec flagprof-python -u "$@"' task "$@"
