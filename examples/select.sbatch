#!/usr/bin/env bash
# Runs `lucky select` as a Slurm array: each task takes one shard, and all write to one folder.
#
#   sbatch --array=1-16 examples/select.sbatch /archive/2026-03-* --out /scratch/selected --keep 0.3
#
# The arguments are those of `lucky select`. Set LUCKY if it is not on the nodes' PATH, and add
# --gpus-per-task=1 for the GPU. To redo one task of those sixteen, and leave the others:
#
#   SHARDS=16 sbatch --array=7 examples/select.sbatch ...
#
#SBATCH --job-name=lucky-select
#SBATCH --output=lucky-select-%A-%a.log
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --requeue
set -euo pipefail

task=${SLURM_ARRAY_TASK_ID:?submit this with sbatch --array=1-N}
span=$((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1))
if [[ -z ${SHARDS-} ]] && ((SLURM_ARRAY_TASK_MIN > 1 || span != SLURM_ARRAY_TASK_COUNT)); then
    echo "use --array=1-N, or set SHARDS to the number of shards" >&2
    exit 2
fi

exec "${LUCKY:-lucky}" select --shard "$task/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}" \
    --set threads="${SLURM_CPUS_PER_TASK:-1}" "$@"
