/*
 * Ranks the bursts in input files as the daemon would, and prints each result, for `lucky rank`,
 * `select` and `reconstruct`. It runs on the main thread.
 */
#pragma once

#include "daemon/archive/manifest.h"
#include "tools/lucky/command.h"
#include "tools/lucky/input/inputs.h"

/* The channel name of bursts that come from files. */
#define LK_FILES_CHANNEL "files"

/* What a command does with each burst. Only `finish` is required. Each hook is given `context`. */
typedef struct lk_batch_hooks {
    /* Returns whether to process a burst. It is asked about each in order, more than once. */
    bool (*accepts)(const lk_input_burst *input, void *context);

    /*
     * Returns true if the burst is stored already and need not be read. It then sets `manifest` as
     * `finish` would return it.
     */
    bool (*is_stored)(const lk_input_burst *input, void *context, lk_manifest **manifest,
                      lk_error *error);

    /* Returns a reference to the ranked burst's manifest, or NULL on failure. */
    lk_manifest *(*finish)(const lk_input_burst *input, const lk_burst *burst, void *context,
                           lk_error *error);

    /* Runs after the manifest is printed, and logs its failures. `burst` is NULL if not read. */
    bool (*follow_up)(lk_manifest *manifest, lk_burst *burst, bool has_gpu, void *context);

    lk_stored_burst_finder *find_stored; /* see `lk_inputs_keep_stored_bursts` */
    void *context;

    const char *cache_folder; /* see `lk_input_options` */
    /* `finish` stores the burst, so it needs the pixels and cards, and the events are `stored`. */
    bool stores;
    /* The inputs must be one sequence, which is one burst of any length. No ranking is printed. */
    bool is_one_burst;
} lk_batch_hooks;

/* Ranks the bursts of the files in `args`. Logs any error, and returns the exit status. */
int lk_batch_run(const lk_args *args, const lk_settings *settings, lk_batch_hooks hooks);
