#!/bin/bash
#SBATCH --nodes=1 --ntasks-per-node=1 --cpus-per-task=8 --time=12:00:00
#SBATCH --requeue --open-mode=append
# Submit this from the project's folder, with stagework's environment active.
# For GPUs, add --gpus-per-node=N, and set STAGEWORK_PROCESSES to N.

# Wait for the checkpoint. Slurm itself requeues a job that it pre-empts, and not one that you cancel.
trap 'is_stopped=1' TERM
export STAGEWORK_PROCESSES=1
export OMP_NUM_THREADS=$((SLURM_CPUS_PER_TASK / STAGEWORK_PROCESSES))
on_node() {
  STAGEWORK_WALLTIME=$((SLURM_JOB_END_TIME - $(date +%s)))s PET_NODE_RANK=$1 \
    srun --nodes=1 --ntasks=1 --relative="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    stagework job "${@:2}"
}

run() {
  if [ "$SLURM_NNODES" -gt 1 ]; then
    on_node 0 dvc repro baseline || return
    export PET_NNODES=$SLURM_NNODES PET_MASTER_PORT=29500
    PET_MASTER_ADDR=$(scontrol show hostnames | head -n 1) && export PET_MASTER_ADDR
    # The other nodes only train. If nothing needs training, Slurm ends them with this script.
    for node in $(seq $((SLURM_NNODES - 1))); do
      on_node "$node" python3 -m stagework.stages train &
    done
  fi
  on_node 0 dvc repro
}

run
status=$?
[ "$status" = 75 ] && [ -z "$is_stopped" ] && scontrol requeue "$SLURM_JOB_ID"
exit "$status"
