/* Runs the daemon's pipeline over files, for `rank` and `select`. */
#pragma once

#include "daemon/core/burst.h"
#include "tools/cli/command.h"

#define LK_FILES_CHANNEL "files"

/* What a command does with each ranked burst. */
typedef struct lk_batch_steps {
    /* Makes the event to show, or fails. */
    json_t *(*finish)(const lk_burst *burst, void *context, lk_error *error);
    /* Follows once that is shown, and logs its own failures. May be NULL. */
    bool (*follow_up)(json_t *event, bool has_gpu, void *context);
    void *context;
} lk_batch_steps;

/* Ranks the operands' bursts, one at a time, and shows each one's event. Returns the exit status.
 */
int lk_batch_run(const lk_args *args, const lk_settings *settings, lk_batch_steps steps);
