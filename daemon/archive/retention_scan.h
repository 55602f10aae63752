/*
 * Lists a channel's folders of bad frames from the oldest on, so that the oldest are deleted first.
 * Memory is bounded: each listing of the archive keeps only the oldest LK_RETENTION_BATCH folders
 * that have not been returned yet. One thread owns a scan.
 */
#pragma once

#include "daemon/archive/layout.h"

enum { LK_RETENTION_BATCH = 512 };

/* The folder that holds one burst's bad frames. */
typedef struct lk_bad_folder {
    lk_burst_address address;
    int64_t stored_ns; /* its modification time since 1970, or 0 if its deletion has begun */
    int cause;         /* the `lk_deletion_cause` of a deletion that has begun, or -1 */
} lk_bad_folder;

/* A zeroed scan is at the start. */
typedef struct lk_retention_scan {
    lk_bad_folder batch[2 * LK_RETENTION_BATCH]; /* The second half is filled between two sorts. */
    int count, next;
    bool is_last_batch;
} lk_retention_scan;

/* Returns the oldest folder not yet passed, or NULL. The result is valid until the next peek. */
const lk_bad_folder *lk_retention_scan_peek(lk_retention_scan *self, const lk_layout *layout);
/* Moves past the folder that `lk_retention_scan_peek` returned. */
void lk_retention_scan_advance(lk_retention_scan *self);

/* Starts again, in order to find new folders and those that were passed without being deleted. */
void lk_retention_scan_rewind(lk_retention_scan *self);
