/*
 * The thread that looks after the output: it keeps other daemons out, watches the disks, finishes a
 * recovery that found no room, and deletes bad frames where the settings ask for it. A disk that
 * hangs then holds up no report. These functions are for the main thread.
 */
#pragma once

#include "daemon/io/store/clock_history.h"
#include "daemon/service/reporter.h"

typedef struct lk_caretaker lk_caretaker;

/* Borrows the channels' stores, which it claims and recovers before it returns. */
lk_caretaker *lk_caretaker_start(lk_store *stores, const lk_settings *settings,
                                 lk_reporter *reporter, lk_error *error);
/* Accepts NULL. */
void lk_caretaker_stop(lk_caretaker *self);

/* Takes over the limits on space and age. */
void lk_caretaker_update(lk_caretaker *self, const lk_settings *settings);

/* The running clock of clock_history.h, which outlasts restarts and ignores the time of day. */
int64_t lk_caretaker_running_ns(const lk_caretaker *self);

/* Its members of the `status` event, as a new object. */
json_t *lk_caretaker_status(lk_caretaker *self);
