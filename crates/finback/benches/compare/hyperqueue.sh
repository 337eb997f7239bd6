#!/usr/bin/env bash
# Prints the nanoseconds that `hq` takes for $1 times /bin/true on 2 workers x 2 slots, with its journal and streamed output.
# It listens on every interface, so this must run in a network namespace of its own.
set -euo pipefail
ip link set lo up
HQ_SERVER_DIR=$(mktemp -d "$PWD/hq.XXXXXX")
export HQ_SERVER_DIR
cd "$HQ_SERVER_DIR"
mkdir output

await() {
    for _ in $(seq 200); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.05
    done
    return 1
}

hq server start --host 127.0.0.1 --journal journal >/dev/null 2>&1 &
trap 'hq server stop >/dev/null 2>&1; wait' EXIT
await hq server info
for number in 1 2; do
    hq worker start --cpus 2 >/dev/null 2>&1 &
    await hq worker info "$number"
done

began=$(date +%s%N)
hq submit --array "1-$1" --stream output --wait /bin/true >/dev/null
echo $(($(date +%s%N) - began))
