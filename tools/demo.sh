#!/usr/bin/env bash
# Builds luckyd, runs it in a scratch folder, streams simulated bursts to it, and stops.
#   tools/demo.sh --stay [PORT]   goes on until Ctrl-C instead, with the monitor's web page
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

case $#:${1-} in
0: | [12]:--stay) ;;
*) die "usage: tools/demo.sh [--stay [PORT]]" ;;
esac

# Builds the two programs, and the CUDA module only if there is a GPU to run it. The folder is the
# one that tools/test.sh uses, so if it is already configured, its options and its objects stay.
build_programs() {
    local archs cuda_summary options=() targets=(daemon/luckyd tools/lucky)
    archs=$(local_gpu_architectures)
    if [ -n "$archs" ] && [ ! -e "$repo/build/build.ninja" ]; then
        options=("-Dgpu_archs=$archs")
    fi
    cuda_summary=$(configure "$repo/build" "${options[@]}")
    if [ -z "$archs" ]; then
        echo "The demo will use the CPU: CUDA needs nvcc and an NVIDIA GPU from Turing on."
    else
        echo "$cuda_summary"
        [[ $cuda_summary == *"not built"* ]] || targets+=(kernels/cuda/luckyd-cuda.so)
    fi
    build "$repo/build" "${targets[@]}"
}

install_build_packages
build_programs

scratch=$(mktemp -d -t luckyd-demo.XXXXXX)
# Abstract sockets, since a long TMPDIR would not fit in an ipc path.
frames=ipc://@${scratch##*/}
aperture_m=0.5 # which the simulator's 2 pixels per lambda / D make 0.1031 arcsec a pixel at 500 nm
bursts=5
cat >"$scratch/luckyd.conf" <<END
output = { root = "$scratch"; min_free_mib = 64; };
publish = "$frames-events";
keep = 0.3;
memory_mib = 320;
post = ["reconstruct"];
telescope = { aperture_m = $aperture_m; wavelength_nm = 500.0; pixel_arcsec = 0.1031; };
channels = ( { name = "demo"; endpoint = "$frames"; } );
END

camera=("$repo/build/tools/lucky" simulate "$frames" --size 640x512 --frames 30 --scene spots
    --preset cloud --glitches 0.04)

# Sets `daemon` to the process id, and returns when the daemon is ready.
start_daemon() {
    "$repo/build/daemon/luckyd" --config "$scratch/luckyd.conf" 2>"$scratch/luckyd.log" &
    daemon=$!
    until grep -qs ': ready$' "$scratch/luckyd.log"; do
        kill -0 "$daemon" 2>/dev/null || die "the daemon did not start: $(<"$scratch/luckyd.log")"
        sleep 0.1
    done
}

# Stops the daemon, if it runs, and returns its exit status.
stop_daemon() {
    [ -n "${daemon-}" ] || return 0
    local id=$daemon
    daemon=
    kill -TERM "$id" 2>/dev/null || true
    wait "$id"
}

stop_all() {
    local id
    for id in ${others-}; do
        kill "$id" 2>/dev/null || true
        wait "$id" || true
    done
    stop_daemon
}

# Frames are deleted after a minute, so that a demo left running does not fill the disk.
stay() {
    local line
    trap 'stop_all; rm -rf "$scratch"' EXIT
    trap 'exit 0' INT TERM
    mkfifo "$scratch/address"
    "$repo/build/tools/lucky" monitor --config "$scratch/luckyd.conf" --listen "$1" \
        >"$scratch/address" &
    others=$!
    read -r line <"$scratch/address" || die "the monitor did not start; try --stay PORT"

    say "$line (Ctrl-C stops the demo and deletes its files)"
    "${camera[@]}" --bursts 1000000 --rate 15 --r0-memory 60 >/dev/null &
    others="$! $others"
    while kill -0 $! 2>/dev/null; do
        sleep 1
        find "$scratch" -name '*.fits' -mmin +1 -delete 2>/dev/null || true
    done
}

say "Starting the daemon"
trap stop_all EXIT
start_daemon
cat "$scratch/luckyd.log"

say "Streaming a sunspot through simulated seeing and cloud; 1 frame in 25 is broken"
if (($#)); then
    stay "${2-5580}"
    die "the simulated camera has stopped"
fi
"${camera[@]}" --bursts $bursts --rate 50
for ((tenths = 0; tenths < 1200; tenths++)); do
    (($(grep -c ': processed burst ' "$scratch/luckyd.log") < bursts)) || break
    sleep 0.1
done
stop_daemon
((tenths < 1200)) || die "not every burst was reconstructed: $(<"$scratch/luckyd.log")"

# mean_card NAME PATH...: prints the mean of a header card over the FITS files there, leaving out
# the frames that the simulator broke.
mean_card() {
    grep -rlZaF "SIMGLTCH= 'none" "${@:2}" | LC_ALL=C xargs -0 grep -haoE "$1 *= +[0-9.E+-]+" |
        LC_ALL=C awk '{ sum += $NF } END { if (NR) printf "%.2f", sum / NR }'
}

say "How sharp the frames really are (mean Strehl ratio, which the daemon does not look at)"
echo "$(mean_card SIMSTREH "$scratch/good") in good, $(mean_card SIMSTREH "$scratch/bad") in bad"

say "The daemon has stopped. Its files are in $scratch"
for folder in good bad manifests reconstructed; do
    printf '%5d in %s\n' "$(find "$scratch/$folder" -type f | wc -l)" "$scratch/$folder"
done
echo "To watch it live in a browser: tools/demo.sh --stay"

image=$(find "$scratch/reconstructed" -name '*.fits' | LC_ALL=C sort | tail -n 1)
burst=$(basename "$image" .fits)
true_d_over_r0=$(mean_card SIMDR0 "$scratch"/{good,bad}/demo/*/"$burst")
say "The last burst's diffraction-limited image, and the seeing that was measured in its frames"
echo "$image"
LC_ALL=C awk -v r0="$(mean_card SEER0 "$image")" -v d=$aperture_m -v truth="$true_d_over_r0" \
    'BEGIN { printf "r0 = %s; the simulator'\''s true r0 = %.1f cm\n",
             r0 ? sprintf("%.1f cm", r0) : "unknown", 100 * d / truth }'
