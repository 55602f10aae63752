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

say "Streaming 5 bursts of a sunspot through simulated seeing and cloud; 1 frame in 25 is broken"
"$repo/build/tools/lucky" simulate "$frames" --size 640x512 --frames 30 --bursts 5 --rate 50 \
    --scene spots --preset cloud --glitches 0.04
stop_daemon

# mean_strehl FOLDER: of the unbroken frames there, from the simulator's cards in their headers.
mean_strehl() {
    grep -rlZaF "SIMGLTCH= 'none" "$1" | LC_ALL=C xargs -0 grep -haoE 'SIMSTREH= +[0-9.E-]+' |
        LC_ALL=C awk '{ sum += $2 } END { printf "%.2f", sum / NR }'
}

say "How sharp the frames really are (mean Strehl ratio, which the daemon does not look at)"
echo "$(mean_strehl "$scratch/good") in good, $(mean_strehl "$scratch/bad") in bad"

say "The daemon has stopped. Its files are in $scratch"
for folder in good bad manifests; do
    printf '%5d in %s\n' "$(find "$scratch/$folder" -type f | wc -l)" "$scratch/$folder"
done
