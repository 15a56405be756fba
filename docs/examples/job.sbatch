#!/bin/bash
#SBATCH --nodes=1 --ntasks-per-node=1 --cpus-per-task=8 --time=12:00:00
#SBATCH --requeue --open-mode=append
# For GPUs, add --gpus-per-node=N, and set STAGEWORK_PROCESSES to N.
. .venv/bin/activate
export STAGEWORK_PROCESSES=1
export OMP_NUM_THREADS=$((SLURM_CPUS_PER_TASK / STAGEWORK_PROCESSES))
time_left() { echo "$((SLURM_JOB_END_TIME - $(date +%s)))s"; }

if [ "$SLURM_NNODES" -gt 1 ]; then
  STAGEWORK_WALLTIME=$(time_left) stagework job dvc repro chunk
  status=$?
  export PET_NNODES=$SLURM_NNODES PET_MASTER_PORT=29500
  PET_MASTER_ADDR=$(scontrol show hostnames | head -n 1) && export PET_MASTER_ADDR
fi
if [ "${status:-0}" = 0 ]; then
  # The first node runs DVC, and any others run the train stage alone.
  STAGEWORK_WALLTIME=$(time_left) srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --wait=600 bash -c '
    export PET_NODE_RANK=$SLURM_NODEID
    [ "$SLURM_NODEID" = 0 ] && exec stagework job dvc repro
    exec stagework job python3 -m stagework.stages train'
  status=$?
fi
[ "$status" = 75 ] && scontrol requeue "$SLURM_JOB_ID"
exit "$status"
