/*
 * What the benchmarks of `lucky bench` share: their options, simulated frames and timing. Only the
 * main thread uses this.
 */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/pipeline/ranker.h"
#include "tools/simulator/conditions.h"

/* The reference burst has `LK_REFERENCE_FRAMES` frames of `LK_REFERENCE_SHAPE`. */
enum { LK_MAX_REPEATS = 1000, LK_REFERENCE_FRAMES = 100 };

#define LK_REFERENCE_SHAPE ((lk_shape){2160, 2560})

typedef struct lk_bench {
    lk_backend *backend;
    lk_backend *fallback;     /* with a GPU, the CPU back end for screening; or NULL */
    lk_worker *device_worker; /* makes the calls to a GPU; NULL for the CPU */
    const lk_channel_settings *settings;
    lk_shape shape; /* from --size; zeros for the default shapes */
    int repeats;
    bool json;
} lk_bench;

/*
 * Writes `count` simulated frames to `frames`, `lk_arena_stride` apart. To save time, frames repeat
 * once there are as many pixels as in the reference burst.
 */
bool lk_bench_simulate(void *frames, lk_format format, int count, lk_preset preset,
                       lk_error *error);

/*
 * Ranks such frames as the daemon does, except for receiving them. Returns their burst, which the
 * caller drops, or NULL if it has no ranking.
 */
lk_burst *lk_bench_rank(lk_ranker *ranker, const lk_channel_params *params, void *frames,
                        lk_format format, int count, lk_error *error);

/* Prints a row that gives `value` beside its `baseline`, which has the same unit. */
void lk_bench_show(bool json, const char *what, double value, const char *unit, const char *beside,
                   double baseline);

typedef bool lk_timed_fn(void *context, lk_error *error);

typedef struct lk_timing {
    double ms, baseline_ms, ratio;
} lk_timing;

/*
 * Runs `work` once to warm up, and then gives its median time over `repeats` runs. `baseline`,
 * unless it is NULL, is timed just before each run. `ratio` is the median of each pair's ratio,
 * because the speed of a shared bus drifts by more than the difference to be measured.
 */
bool lk_bench_time(const lk_bench *self, lk_timed_fn *work, lk_timed_fn *baseline, void *context,
                   lk_timing *timing, lk_error *error);
