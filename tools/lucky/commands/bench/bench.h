/* What the benchmarks share. */
#pragma once

#include "daemon/config/settings.h"
#include "tools/lucky/command.h"

enum { LK_MOST_REPEATS = 1000, LK_REFERENCE_FRAMES = 100 };

#define LK_REFERENCE_SHAPE ((lk_shape){2160, 2560})

typedef struct lk_bench {
    lk_backend *backend;
    const lk_channel_settings *settings;
    lk_shape shape; /* zeros for the usual ones */
    int repeats;
    bool json;
} lk_bench;

/* Simulated frames, an arena's stride apart. Past the reference burst's pixels they repeat. */
bool lk_bench_draw(void *frames, lk_format format, int count, lk_error *error);

typedef bool lk_timed(void *context, lk_error *error);

/* Sorts them. */
double lk_bench_median(double *times, int count);

/* The median of the repeats, after one more that warms up. */
bool lk_bench_time(const lk_bench *self, lk_timed *work, void *context, double *ms,
                   lk_error *error);

typedef struct lk_timing {
    double ms, yardstick_ms, ratio;
} lk_timing;

/*
 * The same, and the median ratio to a yardstick that runs just before each repeat. The speed of a
 * shared bus drifts by more than the difference that is sought.
 */
bool lk_bench_compare(const lk_bench *self, lk_timed *work, lk_timed *yardstick, void *context,
                      lk_timing *timing, lk_error *error);

typedef struct lk_ranking_options {
    bool all_metrics, calibrate;
    bool resident; /* time the metric alone, on frames that are in device memory already */
} lk_ranking_options;

/* ranking.c: from pinned memory to a ranking. */
bool lk_bench_ranking(const lk_bench *self, lk_ranking_options options, lk_error *error);

/* Frames in a back end's device memory. */
typedef struct lk_resident {
    const void *pixels;
    lk_format format;
    size_t stride_bytes;
    int count;
} lk_resident;

/* resident.c: from such frames to their scores on the host; and a copy of them, on the device. */
bool lk_bench_resident(const lk_bench *self, lk_resident frames,
                       const lk_score_params *score_params, double *ms, lk_error *error);
bool lk_bench_resident_copy(const lk_bench *self, lk_resident frames, double *ms, lk_error *error);

/* post.c: the stages whose bits are set. */
bool lk_bench_post(const lk_bench *self, unsigned stages, lk_error *error);

/* daemon.c: a real luckyd, as --daemon and its options say. Returns the exit status. */
int lk_bench_daemon(const lk_bench *self, const lk_settings *settings, const lk_args *args);
