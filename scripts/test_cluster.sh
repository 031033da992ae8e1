#!/usr/bin/env bash
# Tests --launcher and the Slurm array example on a real Slurm and a real sshd, which it starts on
# loopback and stops again. It needs root, and Debian's slurm-wlm and openssh-server.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
runner=${RUNNER:-$root/target/release/runner}
work=$(mktemp -d)
trap 'kill $(jobs -p) 2> /dev/null; wait; rm -rf "$work"' EXIT
chmod 755 "$work" && cd "$work" && mkdir state spool bin && ln -s "$runner" bin/runner
export PATH="$work/bin:$PATH" SLURM_CONF="$work/slurm.conf"

check() {
  for _ in $(seq 240); do
    if eval "$2"; then echo "ok: $1" && return; fi
    sleep 0.5
  done
  echo "FAILED: $1" && tail -n 20 ./*.log && exit 1
}

cat > slurm.conf <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=26817
SlurmdPort=26818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MpiDefault=none
SlurmdParameters=config_overrides
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=node Default=YES State=UP
END
(umask 077 && head -c 64 /dev/urandom > munge.key)
munged --foreground --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
  --pid-file "$work/munge.pid" --seed-file "$work/munge.seed" &> munge.log &
check "munge is up" '[ -S munge.socket ]'
slurmctld -D &> slurmctld.log &
slurmd -D -N node &> slurmd.log &
check "Slurm is up" '[ "$(sinfo -h -o %t 2> /dev/null)" = idle ]'

for key in host user; do ssh-keygen -q -t ed25519 -N '' -f "$key"; done
mkdir -p /run/sshd
/usr/sbin/sshd -D -e -f /dev/null -h "$work/host" -o ListenAddress=127.0.0.1:26822 -o StrictModes=no \
  -o "AuthorizedKeysFile=$work/user.pub" -o PasswordAuthentication=no -o PidFile=none &> sshd.log &
echo "[127.0.0.1]:26822 $(cat host.pub)" > known
ssh="ssh -F /dev/null -o BatchMode=yes -o UserKnownHostsFile=$work/known -i $work/user -p 26822 127.0.0.1"
check "sshd is up" "$ssh true 2> /dev/null"

cat > hang.toml <<END
task = "infer"
inputs.x.random = true
[models."\$(touch $work/expanded) \`id\` {{ 7*7 }}"]
backend = "worker"
command = ["python3", "$root/tests/workers/scripted.py", "\$(touch $work/expanded)"]
options.act = "family detached hang"
END
none_is_left='[ -z "$(squeue -h)" ] && ! ps -p "$(xargs < pids | tr " " ,)" > /dev/null && ! pgrep -f "^$(realpath "$runner") worker" > /dev/null'
tokenize=("$root/specs/tokenizers.toml" --processes 1 --warmup 0 --timed 1 --threads '1,2')

for launcher in "srun --ntasks 1 --cpus-per-task 2" "$ssh"; do
  runner "${tokenize[@]}" --launcher "$launcher" &> run.log || { cat run.log && exit 1; }
  check "${launcher%% *}: every cell has its machine and its cores" \
    '[ "$(grep -c "\"machine\"" reports/tokenizers.json)" -gt 6 ] && ! grep -q † reports/tokenizers.md'
  for signal in INT KILL; do
    rm -f pids
    runner hang.toml --launcher "$launcher" &> run.log &
    check "${launcher%% *}: a worker hangs" '[ -s pids ]'
    kill -s "$signal" $! && { wait $! 2> /dev/null || true; }
    check "${launcher%% *}: after SIG$signal, no job or worker is left" "$none_is_left"
  done
done
check "no text of the spec was expanded" '[ ! -e expanded ]'

runner "${tokenize[@]}" --only o200k --launcher srun --out cramped &> run.log
check "srun's one core is marked" 'grep -q -e --cpus-per-task cramped/tokenizers.md'

blocker=$(sbatch --parsable --exclusive --wrap 'sleep 300')
check "the node is taken" '[ "$(squeue -h -o %t)" = R ]'
runner hang.toml --launcher srun &> run.log &
check "a queued run says so" 'grep -q queued run.log'
kill -s INT $! && { wait $! || true; }
check "after SIGINT, it has left the queue" '[ "$(squeue -h -o %i)" = "$blocker" ]'
scancel "$blocker"

"$root/docs/examples/slurm-array.sh" "$root/specs/s3-tiny.toml" 3 --verify
cells=$(runner plan "$root/specs/s3-tiny.toml" --json | python3 -c 'import json, sys; print(len(json.load(sys.stdin)))')
check "the array's shards are merged" 'grep -qs "pass: $cells cells ok" reports/s3-tiny.md'
