/* Runs the daemon's pipeline over files, for `rank` and `select`. */
#pragma once

#include "daemon/core/burst.h"
#include "tools/cli/command.h"

#define LK_FILES_CHANNEL "files"

/* Makes the event to show for a ranked burst, or fails. */
typedef json_t *lk_batch_finish(const lk_burst *burst, void *context, lk_error *error);

/* Ranks the operands' bursts, one at a time, and shows each one's event. Returns the exit status.
 */
int lk_batch_run(const lk_args *args, const lk_settings *settings, lk_batch_finish *finish,
                 void *context);
