#!/usr/bin/env bash
# Runs a spec as a Slurm array, then merges the shards: slurm-array.sh SPEC SHARDS [FLAG…]
set -euo pipefail

if [ -n "${SLURM_ARRAY_TASK_ID:-}" ]; then
  # With --resume, a job that Slurm requeues goes on where it was.
  exec runner "$@" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" \
    --out "shards/$SLURM_ARRAY_JOB_ID" --resume
fi

spec=$1 shards=$2
shift 2
array=$(sbatch --parsable --array "1-$shards" --exclusive "$0" "$spec" "$@")
array=${array%%;*}
# `afterany`, because a shard whose check failed still has a report to merge.
sbatch --dependency "afterany:$array" --wrap "runner merge shards/$array/*-of-$shards.json --out reports"
