/*
 * Passes the latest value of a struct from one thread to others: settings to a thread, or counters
 * back from it. One thread publishes whole values, and each reader works on a private copy that
 * nobody else changes. Unlike a queue, a snapshot lets a reader skip the values that it missed.
 */
#pragma once

#include <stdint.h>

#include "kernels/base/queue.h"

typedef struct lk_snapshot lk_snapshot;

/*
 * Describes the struct. If it points to something that is reference-counted, `retain` takes a
 * reference for one copy of the struct and `release` drops it. Both must accept a zeroed struct.
 * For plain data both are NULL.
 */
typedef struct lk_snapshot_type {
    size_t bytes;
    void (*retain)(const void *value), (*release)(const void *value);
} lk_snapshot_type;

/*
 * Returns a snapshot whose value is all zeros, or NULL if out of memory. Each publication writes to
 * the borrowed eventfd `wake_fd`, unless it is LK_NO_WAKE_FD.
 */
lk_snapshot *lk_snapshot_new(lk_snapshot_type type, int wake_fd, lk_error *error);

/* Accepts NULL. */
void lk_snapshot_free(lk_snapshot *self);

/* Replaces the value by a copy of `value`. */
void lk_snapshot_publish(lk_snapshot *self, const void *value);

/*
 * Copies the latest value to `copy`, and returns its version, which counts the publications. If the
 * type has a `release`, the caller must call it.
 */
int64_t lk_snapshot_read(lk_snapshot *self, void *copy);

/*
 * Brings a reader's long-lived `copy` up to date, and returns whether it was out of date. `copy`
 * and `version` both start as zeros. This releases the value that it overwrites, so the reader
 * releases only its last copy. It takes no lock if nothing has changed.
 */
bool lk_snapshot_refresh(lk_snapshot *self, void *copy, int64_t *version);
