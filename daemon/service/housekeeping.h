/*
 * The thread that looks after the output: it keeps other daemons out, watches the disks, finishes a
 * recovery that found no room, and deletes bad frames where the settings ask for it. A disk that
 * hangs then holds up no report. These functions are for the main thread.
 */
#pragma once

#include "daemon/archive/clock_history.h"
#include "daemon/service/publisher.h"

typedef struct lk_housekeeping lk_housekeeping;

/* Borrows the channels' stores, which it claims and recovers before it returns. */
lk_housekeeping *lk_housekeeping_start(lk_store *stores, const lk_settings *settings,
                                       lk_publisher *publisher, lk_error *error);
/* Accepts NULL. */
void lk_housekeeping_stop(lk_housekeeping *self);

/* Takes over the limits on space and age. */
void lk_housekeeping_update(lk_housekeeping *self, const lk_settings *settings);

/* The running clock of clock_history.h, which outlasts restarts and ignores the time of day. */
int64_t lk_housekeeping_running_ns(const lk_housekeeping *self);

/* Its members of the `status` event, as a new object. */
json_t *lk_housekeeping_status(lk_housekeeping *self);
