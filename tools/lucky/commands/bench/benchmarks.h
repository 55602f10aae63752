/*
 * The benchmarks of `lucky bench`, each in the file of its name. Each runs on the main thread and
 * prints its own results.
 */
#pragma once

#include "tools/lucky/command.h"
#include "tools/lucky/commands/bench/timing.h"

typedef struct lk_ranking_options {
    bool all_metrics; /* time every metric, not only the one in the settings */
    bool calibrate;   /* apply a made-up dark, flat and mask */
    bool scores_only; /* time the metric alone: no screening, quality, shifts or selection */
    bool resident;    /* with `scores_only`, the frames are in device memory already */
} lk_ranking_options;

/* Times a burst from pinned memory to its ranking. */
bool lk_bench_ranking(const lk_bench *common, lk_ranking_options options, lk_error *error);

/* Times each post-stage whose bit is set in `stages`. */
bool lk_bench_post(const lk_bench *self, unsigned stages, lk_error *error);

/* Times the reconstruction of a whole burst. */
bool lk_bench_reconstruct(const lk_bench *bench, lk_error *error);

/* Times the Rice coders. */
bool lk_bench_compression(const lk_bench *bench, lk_error *error);

/* Measures a real luckyd as --daemon says. Logs any error, and returns the exit status. */
int lk_bench_daemon(const lk_bench *common, const lk_settings *settings, const lk_args *args);
