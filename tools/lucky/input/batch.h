/* Judges the bursts in files as the daemon would, for `rank` and `select`. */
#pragma once

#include "daemon/pipeline/burst.h"
#include "tools/lucky/commands/select/shard.h"
#include "tools/lucky/input/inputs.h"

#define LK_FILES_CHANNEL "files"

/* What a command does with each ranked burst. */
typedef struct lk_batch_steps {
    /* Makes the event to show, or fails. */
    json_t *(*finish)(const lk_input_burst *input, const lk_burst *burst, void *context,
                      lk_error *error);
    /* Follows once that is shown, and logs its own failures. May be NULL. */
    bool (*follow_up)(json_t *event, bool has_gpu, void *context);
    void *context;

    /* These may be NULL too. The first says if a burst needs no reading, and gives what `finish`
     * would. */
    bool (*recall)(const lk_input_burst *input, void *context, json_t **event, lk_error *error);
    lk_stored_finder *find_stored;
    const char *memos; /* see lk_input_options */
    lk_shard *shard;
    bool needs_no_pixels; /* nor cards; then `finish` gets a burst without them */
} lk_batch_steps;

/* Ranks the operands' bursts in turn, and shows each one's event. Returns the exit status. */
int lk_batch_run(const lk_args *args, const lk_settings *settings, lk_batch_steps steps);
