#!/usr/bin/env bash
# Gives what `tokometer job` prints to a real Slurm and a real Kubernetes API server.
set -euo pipefail

usage() {
    cat <<'TEXT'
Usage: cluster-test.sh BINARY [slurm] [kubernetes]

Runs as root on Linux, in a network namespace that has only loopback. It needs on the PATH:
  always       ip, unshare, curl, openssl, and python3 with pyarrow
  slurm        Debian's slurm-wlm
  kubernetes   kubernetes-server, kubernetes-client and etcd from conda-forge,
               and `real-servers.sh install s3`

START_IN is the seconds that shards get to be ready (default 10).
TEXT
}

if (($# == 0)) || [[ ! -x $1 ]]; then
    usage >&2
    exit 2
fi
# Slurm's srun listens on every interface, whatever its settings say.
if [[ -z ${CLUSTER_TEST_ISOLATED:-} ]]; then
    CLUSTER_TEST_ISOLATED=1 exec unshare --net "$0" "$@"
fi
ip link set lo up
# Slurm resolves no IPv4 name on a machine whose only address is 127.0.0.1.
ip address add 127.0.0.2/8 dev lo

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
binary=$(realpath "$1")
shift
work=$(mktemp -d)
start_in=${START_IN:-10}s
daemons=()
mkdir "$work/bin"
ln -s "$binary" "$work/bin/tokometer"
PATH=$work/bin:$PATH:/usr/sbin
cd "$work"

finish() {
    local status=$?
    # The shell would announce each one that it finds killed.
    { kill -KILL "${daemons[@]}" && wait; } 2>/dev/null || true
    if ((status == 0)); then rm -rf "$work"; else echo "Failed. The logs are in $work" >&2; fi
}
trap finish EXIT

# daemon NAME COMMAND...
daemon() {
    "${@:2}" >"$1.log" 2>&1 &
    daemons+=($!)
}

await() {
    local deadline=$((SECONDS + 300))
    until "$@" >await.log 2>&1; do
        ((SECONDS < deadline)) || { echo "Gave up waiting for: $*" >&2 && return 1; }
        sleep 1
    done
}

helper() {
    python3 "$scripts/cluster-test.py" "$@"
}

node_is_idle() {
    [[ $(sinfo --noheader --format %T) == idle ]]
}

test_slurm() {
    mkdir state spool
    head -c 128 /dev/urandom >munge.key
    chmod 600 munge.key
    daemon munge munged --foreground --force --socket "$work/munge" --key-file munge.key \
        --pid-file munge.pid --seed-file munge.seed
    export SLURM_CONF=$work/slurm.conf
    cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
AuthInfo=socket=$work/munge
SlurmUser=root
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
SlurmdParameters=config_overrides
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=node Default=YES State=UP
CONF
    await test -S munge
    daemon slurmctld slurmctld -D
    daemon slurmd slurmd -D -N node
    await node_is_idle

    tokometer job slurm scenario.toml --shards 4 --out "slurm's run" --start-in "$start_in" >job.sh
    timeout 600 sbatch --wait --time 5 --output slurm.log job.sh
    helper same-requests whole "slurm's run"
    tokometer report "slurm's run" --format json | helper complete whole
}

s3() {
    curl --fail --silent --aws-sigv4 aws:amz:us-east-1:s3 --user testkey:testsecret "$@"
}

test_kubernetes() {
    daemon s3 "$scripts/real-servers.sh" serve s3 19300
    daemon etcd etcd --data-dir etcd --unsafe-no-fsync
    openssl genrsa -out accounts.key 2048 2>/dev/null
    echo 'test-token,admin,1,system:masters' >tokens.csv
    daemon apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs \
        --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
        --service-cluster-ip-range 10.0.0.0/24 --token-auth-file tokens.csv --service-account-issuer test \
        --service-account-key-file accounts.key --service-account-signing-key-file accounts.key
    local kubectl=(kubectl --kubeconfig /dev/null --cache-dir cache --server https://127.0.0.1:6443
        --certificate-authority certs/apiserver.crt --token test-token)
    local aws=(AWS_ACCESS_KEY_ID=testkey AWS_SECRET_ACCESS_KEY=testsecret AWS_REGION=us-east-1
        AWS_ENDPOINT_URL=http://127.0.0.1:19300)
    await "${kubectl[@]}" get namespace default
    await s3 -X PUT http://127.0.0.1:19300/bench
    "${kubectl[@]}" create secret generic keys "${aws[@]/#/--from-literal=}" \
        --from-literal=TOKOMETER_API_KEY=sk-cluster-test --from-literal=SCENARIO_HEADER=X-Auth=sk-in-a-header

    tokometer job kubernetes scenario.toml --shards 4 --out s3://bench/run --image tokometer:test \
        --secret keys --name test --start-in "$start_in" >job.yaml
    if grep sk- job.yaml; then return 1; fi
    "${kubectl[@]}" create --validate=strict --filename job.yaml
    "${kubectl[@]}" get job/test secret/keys configmap/test --output json | helper run-pods 2>pods.log
    env "${aws[@]}" tokometer report s3://bench/run --format json | helper complete whole
    for index in 0 1 2 3; do
        s3 --create-dirs --output "pods/shard-$index-of-4/requests.parquet" \
            "http://127.0.0.1:19300/bench/run/shard-$index-of-4/requests.parquet"
    done
    helper same-requests whole pods
}

daemon sim tokometer sim --port 18000 --instant --api-key sk-cluster-test
printf 'Why is the sky blue?\nName a prime.\n' >prompts.txt
cat >scenario.toml <<'TOML'
url = "127.0.0.1:18000"
api-key = "sk-cluster-test"
header = { X-Auth = "sk-in-a-header" }
tag = { note = "$(AWS_SECRET_ACCESS_KEY) $$ \"é\"\n- x: y" }
rate = 40
requests = 202
seed = 7

[[mix]]
name = "chat"
weight = 3
input-tokens = "20..200"
output-tokens = "2..12"
turns = 2

[[mix]]
name = "file"
workload = "prompts.txt"
output-tokens = 4
TOML
tokometer run scenario.toml --wait 2m --out whole >whole.log 2>&1

(($#)) || set -- slurm kubernetes
for scheduler; do
    "test_$scheduler"
    echo "$scheduler: passed"
done
