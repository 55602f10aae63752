#!/usr/bin/env bash
# Builds luckyd, runs it in a scratch folder, streams simulated bursts to it, and stops.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

install_build_packages
build "$repo/build"

scratch=$(mktemp -d -t luckyd-demo.XXXXXX)
# Abstract sockets, since a long TMPDIR would not fit in an ipc path.
frames=ipc://@${scratch##*/}
cat >"$scratch/luckyd.conf" <<END
output = { root = "$scratch"; };
keep = 0.3;
memory_mib = 128;
channels = ( { name = "demo"; endpoint = "$frames"; } );
END

say "Starting the daemon"
trap stop_daemon EXIT
start_daemon "$scratch/luckyd.conf" "$scratch/luckyd.log"
cat "$scratch/luckyd.log"

say "Streaming 5 bursts of 30 simulated frames, at 50 frames a second"
"$repo/build/tools/lucky" simulate "$frames" --size 640x512 --frames 30 --bursts 5 --rate 50
stop_daemon

say "The daemon has stopped. Its files are in $scratch"
for folder in good bad manifests; do
    printf '%5d in %s\n' "$(find "$scratch/$folder" -type f | wc -l)" "$scratch/$folder"
done
