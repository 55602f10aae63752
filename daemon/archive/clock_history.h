/*
 * Remembers how the time of day has been set, so that no age depends on its being right. Time is
 * counted by the running clock: the host's uptime, carried on from the last note after a reboot.
 * Nothing vouches for the time in which the host was off, so that is like a step of the clock.
 */
#pragma once

#include "daemon/archive/store.h"

enum { LK_MOST_CLOCK_SETTINGS = 64, LK_BOOT_ID_SIZE = 40 };

/* From `since_ns` of the running clock on, the time of day was `offset_ns` ahead of that. */
typedef struct lk_clock_setting {
    int64_t since_ns, offset_ns;
} lk_clock_setting;

typedef struct lk_clock_history {
    char boot_id[LK_BOOT_ID_SIZE];
    int64_t boot_ns;     /* the running clock at this boot; it never changes after loading */
    int64_t file_lag_ns; /* by which the file system's clock is behind the host's, or 0 */
    int count;
    lk_clock_setting settings[LK_MOST_CLOCK_SETTINGS]; /* the oldest first */
} lk_clock_history;

/* From the note in the channels' root. Without one, it starts when a burst was last stored. */
void lk_clock_history_load(lk_clock_history *self, const lk_store *stores, int count);
/* If this fails, the older note only makes frames younger after a restart. */
void lk_clock_history_save(lk_clock_history *self, const lk_store *store);

/* Reads the time of day. Returns by how much it has stepped since the last reading, or 0. */
int64_t lk_clock_history_update(lk_clock_history *self);

/* The running clock. Any thread. */
int64_t lk_clock_history_running_ns(const lk_clock_history *self);

/* The earliest time that a file can bear if it was written within the last `age_ns`. */
int64_t lk_clock_history_earliest_ns(const lk_clock_history *self, int64_t age_ns);
