#!/bin/bash
# Starts Ray on every node of a SLURM job, trains on the first node, and stops Ray again.
# The arguments go to `hucc train`. Submit it where `hucc`, `ray` and `python` are on the PATH:
#
#   sbatch --nodes=2 examples/ray_on_slurm.sh experiment=cartpole_apex actors.ray.workers=4
#
#SBATCH --nodes=2
#SBATCH --exclusive
# This warning before the time limit lets the training save a checkpoint while Ray still runs.
#SBATCH --signal=B:USR2@120
set -euo pipefail

# Ray before 2.52 would ignore the token, and let anyone run code as you.
python -c 'from ray.exceptions import AuthenticationError' ||
    { echo "error: this needs Ray 2.52 or later: pip install --upgrade ray" >&2; exit 1; }
# The token exists only in the environment of this job.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
# A folder of its own keeps this cluster's address and logs apart from your other Ray clusters.
RAY_TMPDIR=$(mktemp -d "${RAY_TMPDIR:-/tmp}/ray-XXXXXX")
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_TMPDIR RAY_USAGE_STATS_ENABLED=0
unset RAY_AUTH_TOKEN_PATH RAY_ADDRESS
# Otherwise Ray waits 30 s after a SIGTERM, and SLURM may kill this script before it has exited.
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0

steps=() # the process IDs of the srun commands that run Ray

# start_ray FIRST_NODE NODES OPTION...
# With --block, Ray's processes stay in a job step, so SLURM ends them even if this script is
# killed. Port 0 stands for any free port.
start_ray() {
    srun --relative="$1" --nodes="$2" --ntasks="$2" --ntasks-per-node=1 --cpu-bind=none \
        --export=ALL --kill-on-bad-exit=0 --wait=0 \
        ray start --block --min-worker-port=0 --max-worker-port=0 "${@:3}" &
    steps+=($!)
}

# A terminated srun kills every process of its step. `ray stop` is not used because it would also
# kill your other Ray clusters on these nodes.
stop_ray() {
    ((${#steps[@]})) || return 0
    echo "Stopping Ray. SLURM will report its job steps as cancelled."
    kill "${steps[@]}" 2>/dev/null || true
    wait "${steps[@]}" || true
}
trap stop_ray EXIT

# wait_for COMMAND...
# Repeats the command until it succeeds. The job fails if Ray exits or takes five minutes.
wait_for() {
    local step deadline=$((SECONDS + 300))
    until "$@"; do
        for step in "${steps[@]}"; do
            if ! kill -0 "$step" 2>/dev/null || ((SECONDS > deadline)); then
                echo "error: Ray did not start. Its logs are in $RAY_TMPDIR on each node." >&2
                exit 1
            fi
        done
        sleep 0.5
    done
}

all_nodes_have_joined() {
    python - "$address" "$SLURM_JOB_NUM_NODES" <<'PYTHON'
import sys, ray
ray.init(sys.argv[1], logging_level="error")
sys.exit(sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]))
PYTHON
}

# Ray's client server does not accept port 0, and its default port may be in use.
port=$(python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])')
start_ray 0 1 --head --port=0 --ray-client-server-port="$port" --include-dashboard=false
wait_for test -s "$RAY_TMPDIR/ray/ray_current_cluster"
address=$(<"$RAY_TMPDIR/ray/ray_current_cluster")
if ((SLURM_JOB_NUM_NODES > 1)); then
    start_ray 1 $((SLURM_JOB_NUM_NODES - 1)) --address="$address"
    wait_for all_nodes_have_joined
fi

# The training runs in the background so that this script can pass signals on to it.
hucc train actors=ray "actors.ray.address='$address'" "hydra.run.dir=outputs/$SLURM_JOB_ID" "$@" &
training=$!
trap 'kill -USR2 "$training" 2>/dev/null || true' USR2
trap 'kill -TERM "$training" 2>/dev/null || true' TERM INT
# A signal makes `wait` return early, so it is repeated until the training has exited.
while kill -0 "$training" 2>/dev/null; do
    wait "$training" || true
done
wait "$training" # Its exit code becomes the job's.
