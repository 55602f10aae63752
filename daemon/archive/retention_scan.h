/*
 * Goes through a channel's bad folders from the oldest on, in bounded memory: each look at the
 * archive yields only the oldest few that lie beyond those already handed out.
 */
#pragma once

#include "daemon/archive/layout.h"

enum { LK_RETENTION_BATCH = 512 };

typedef struct lk_bad_folder {
    lk_address address;
    int64_t stored_ns; /* since 1970 */
    int cause;         /* if its deletion was begun, which makes it the oldest; else -1 */
} lk_bad_folder;

/* Zeroed, it is at the start. */
typedef struct lk_retention_scan {
    lk_bad_folder batch[2 * LK_RETENTION_BATCH];
    int count, next;
    bool is_last_batch;
} lk_retention_scan;

/* The oldest that is left, or NULL. Lasts until the next call. */
const lk_bad_folder *lk_retention_scan_peek(lk_retention_scan *self, const lk_layout *layout);
void lk_retention_scan_advance(lk_retention_scan *self);

/* Starts again, to meet the folders that are newer or were passed over. */
void lk_retention_scan_rewind(lk_retention_scan *self);
