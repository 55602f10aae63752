/*
 * Records the steps of the time of day, so that the age of a stored frame does not depend on the
 * wall clock being right. Ages are measured by the running clock: the host's uptime, continued
 * after a reboot from the value that was last saved. The time for which the host was off cannot be
 * measured, so it is treated as a step of the wall clock. One thread owns a history.
 */
#pragma once

#include "daemon/archive/store.h"

enum { LK_MAX_CLOCK_PERIODS = 64, LK_BOOT_ID_SIZE = 40 };

/* From `since_ns` of the running clock on, the time of day was `offset_ns` ahead of that clock. */
typedef struct lk_clock_period {
    int64_t since_ns, offset_ns;
} lk_clock_period;

typedef struct lk_clock_history {
    char boot_id[LK_BOOT_ID_SIZE];
    int64_t boot_ns;     /* the running clock at this boot; constant after loading */
    int64_t file_lag_ns; /* how far the file system's clock is behind the host's, or 0 */
    int count;
    lk_clock_period periods[LK_MAX_CLOCK_PERIODS]; /* the oldest first */
} lk_clock_history;

/*
 * Loads the history from the root that the `count` stores share. If none was saved, the history
 * starts from the time at which a burst was last stored.
 */
void lk_clock_history_load(lk_clock_history *self, const lk_store *stores, int count);

/* A failure is ignored: an older history only makes frames seem younger after a restart. */
void lk_clock_history_save(lk_clock_history *self, const lk_store *store);

/* Reads the time of day. Returns its step since the last call in nanoseconds, or 0. */
int64_t lk_clock_history_update(lk_clock_history *self);

/* Reads the running clock. Any thread may call this. */
int64_t lk_clock_history_running_ns(const lk_clock_history *self);

/* Returns the earliest modification time that a file written in the last `age_ns` can have. */
int64_t lk_clock_history_earliest_ns(const lk_clock_history *self, int64_t age_ns);
