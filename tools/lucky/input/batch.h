/*
 * Ranks the bursts in input files or archives as the daemon would, and prints each result, for
 * `lucky rank`, `select` and `reconstruct`. It runs on the main thread.
 */
#pragma once

#include "daemon/archive/manifest.h"
#include "tools/lucky/command.h"
#include "tools/lucky/input/inputs.h"

/* The burst that is being processed. */
typedef struct lk_batch_item {
    const lk_input_burst *input;
    const char *channel, *name;
    const lk_channel_settings *settings;
    lk_packing packing;
    const lk_manifest *original; /* its manifest in the archive that it is read from; or NULL */
} lk_batch_item;

/* What a command does with each burst. Only `finish` is required. Each hook is given `context`. */
typedef struct lk_batch_hooks {
    /*
     * Returns true if the burst need not be read, as when it is stored already. It then sets
     * `manifest` as `finish` would return it.
     */
    bool (*can_skip)(const lk_batch_item *item, void *context, lk_manifest **manifest,
                     lk_error *error);

    /* Returns a reference to the ranked burst's manifest, or NULL on failure. */
    lk_manifest *(*finish)(const lk_batch_item *item, const lk_burst *burst, void *context,
                           lk_error *error);

    /* Runs after the manifest is printed, and logs its failures. `burst` is NULL if not read. */
    bool (*follow_up)(const lk_batch_item *item, lk_manifest *manifest, lk_burst *burst,
                      bool has_gpu, void *context);

    lk_stored_burst_finder *find_stored; /* see `lk_inputs_keep_stored_bursts` */
    void *context;

    const char *cache_folder; /* see `lk_input_options` */
    /* `finish` stores the burst, so it needs the pixels and cards, and the events are `stored`. */
    bool stores;
    /*
     * The burst is to become an image. So a sequence of files is one burst of any length, an
     * archive's darks and flats are passed over, and no ranking is printed.
     */
    bool makes_images;
    bool is_one_burst; /* The inputs must have exactly one burst. */
    bool shows_frames; /* A burst's line is followed by one for each frame. */
} lk_batch_hooks;

/* Ranks the bursts of the operands in `args`. Logs any error, and returns the exit status. */
int lk_batch_run(const lk_args *args, const lk_settings *settings, lk_batch_hooks hooks);
