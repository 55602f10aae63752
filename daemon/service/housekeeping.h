/*
 * The thread that maintains the archive in the background. It holds the lock that keeps other
 * daemons out, monitors the disks, retries a crash recovery that failed, and deletes bad frames as
 * the retention settings ask. Since this thread does the waiting, a disk that hangs delays no
 * `status` event. These functions are for the main thread.
 */
#pragma once

#include "daemon/archive/clock_history.h"
#include "daemon/service/publisher.h"

typedef struct lk_housekeeping lk_housekeeping;

/*
 * Locks the archive, recovers from any crash, and starts the thread. It borrows `stores`, one for
 * each channel, and `publisher`. Returns NULL on failure.
 */
lk_housekeeping *lk_housekeeping_start(lk_store *stores, const lk_settings *settings,
                                       lk_publisher *publisher, lk_error *error);

/* Ends the thread, unlocks the archive and frees `self`. Accepts NULL. */
void lk_housekeeping_stop(lk_housekeeping *self);

/* Copies the limits on disk space and age from `settings`. They apply from the next round. */
void lk_housekeeping_update(lk_housekeeping *self, const lk_settings *settings);

/* Reads the running clock of clock_history.h, which survives restarts and is never set. */
int64_t lk_housekeeping_running_ns(const lk_housekeeping *self);

/* Returns a new object with the members `disk` and `disks` of the `status` event. */
json_t *lk_housekeeping_status(lk_housekeeping *self);
