#!/bin/bash
# sbatch train.sbatch SOURCE COMMAND...
#
# Runs COMMAND once on each node, with SOURCE mounted on $DATA. The nodes pool their RAM, so
# SOURCE is read once for all of them. It needs no root, and the mounts end with the job.
# Set any flag by its variable, as in WARMFS_CACHE_SIZE=200G. Submit from a folder that all nodes see.
#
#SBATCH --job-name=train
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
# Two jobs on one node would both want port 7460.
#SBATCH --exclusive
#SBATCH --mem=0
set -euo pipefail

if (($# < 2)); then
    echo "usage: sbatch train.sbatch SOURCE COMMAND..." >&2
    exit 2
fi
source=$1
shift

export DATA=/tmp/warmfs-job-$SLURM_JOB_ID
export MASTER_ADDR=$HOSTNAME # the first node, on which this script runs
key=$PWD/.warmfs-key-$SLURM_JOB_ID

# The login node's memlock limit, which Slurm would pass on, is too low for RDMA.
on_each_node() {
    srun --overlap --propagate=NONE "$@"
}

finish() {
    rm -f "$key"
    # shellcheck disable=SC2016 # each node expands it
    on_each_node sh -c '! mountpoint -q "$DATA" || warmfs unmount --lazy "$DATA"; rmdir "$DATA"' || true
}

rm -f "$key" # of a job that has been requeued
warmfs keygen "$key"
trap finish EXIT
on_each_node mkdir -p "$DATA"

# The mounts are a step of their own, so that a node which is done early goes on serving the others.
on_each_node --kill-on-bad-exit warmfs mount --foreground "$source" "$DATA" --key-file "$key" \
    --listen :7460 --workers "$SLURM_JOB_NODELIST" --wait-workers "$SLURM_JOB_NUM_NODES" &
# shellcheck disable=SC2016
on_each_node sh -c 'until mountpoint -q "$DATA"; do sleep 0.2; done' &
wait -n # for the second, unless the first fails

on_each_node --kill-on-bad-exit warmfs run -- "$@"
