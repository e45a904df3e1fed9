#!/usr/bin/env bash
# Runs one tdjepa command on a Ray cluster made of the job's nodes. From the root of a checkout that all nodes see:
#   sbatch --nodes=4 --gpus-per-node=4 --time=24:00:00 cluster/slurm.sh sweep CONFIG.yaml --out DIR
#
# Whole nodes, since two Rays on one would want the same ports.
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --ntasks-per-node=1
#SBATCH --job-name=tdjepa
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
set -euo pipefail
source cluster/environment.sh
ulimit -n hard

stop_ray() {
  jobs -p | xargs -r kill 2>/dev/null || true
  ray stop --force >/dev/null
}

ray get-auth-token --generate >/dev/null  # into ~/.ray/auth_token, where the other nodes find it too
stop_ray  # without cgroups, Slurm leaves the head of a cancelled job running
trap stop_ray EXIT
ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
RAY_ADDRESS=$SLURMD_NODENAME:6379

workers=$((SLURM_JOB_NUM_NODES - 1))
if ((workers > 0)); then
  srun --nodes="$workers" --ntasks="$workers" --exclude="$SLURMD_NODENAME" --whole --cpu-bind=none \
    ray start --address="$RAY_ADDRESS" --block &
fi
# A run chooses its places from the nodes that it finds.
python - "$SLURM_JOB_NUM_NODES" <<'PYTHON'
import sys, time, ray

ray.init(logging_level="ERROR")
deadline = time.monotonic() + 600
while (joined := sum(node["Alive"] for node in ray.nodes())) < int(sys.argv[1]):
    if time.monotonic() > deadline:
        sys.exit(f"Only {joined} of {sys.argv[1]} nodes joined Ray in ten minutes.")
    time.sleep(1)
PYTHON

tdjepa "$@" &
command=$!
# Shortly before the time limit: let the command save its work, and queue the job again to continue it.
trap 'kill -TERM "$command"; wait "$command" || scontrol requeue "$SLURM_JOB_ID"; exit' USR1
wait "$command"
