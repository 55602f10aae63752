/*
 * Runs the post-stages on the bursts that `lucky select` has stored. Unlike the daemon it keeps no
 * backlog: it runs each job to its end at once, on the main thread.
 */
#pragma once

#include "daemon/archive/store.h"
#include "daemon/post/devices.h"

/* The caller sets `store` and `settings`, which are borrowed, before each run. */
typedef struct lk_stage_runner {
    lk_store *store;
    const lk_channel_settings *settings;
    lk_post_devices devices; /* opened when first needed; the caller closes them */
} lk_stage_runner;

/*
 * Makes the products that a stored burst lacks, and logs each stage's outcome. `burst` has all its
 * frames in memory, or is NULL to have them read from the archive. Returns whether every product is
 * now there.
 */
bool lk_stage_runner_run(lk_stage_runner *self, lk_manifest *manifest, lk_burst *burst,
                         bool has_gpu);
