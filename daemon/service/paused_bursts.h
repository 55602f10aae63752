/*
 * Finds the bursts that were paused when the previous process ended, so that they are completed
 * after a restart. The receiving thread calls these functions, and a worker reads the disk for it.
 */
#pragma once

#include "daemon/archive/store.h"
#include "daemon/pipeline/pipeline.h"

typedef struct lk_paused_bursts lk_paused_bursts;

/* Borrows `store`. Returns NULL on failure. */
lk_paused_bursts *lk_paused_bursts_open(lk_store *store, lk_error *error);

/* Accepts NULL. */
void lk_paused_bursts_close(lk_paused_bursts *self);

/*
 * The `find` function of an lk_paused_burst_finder whose `context` is an lk_paused_bursts. If the
 * disk does not answer within a few seconds, it logs a warning and returns 0.
 */
int lk_paused_bursts_find(void *context, const lk_frame *frame, int count, int timeout_ms);

/* A position among the channel's spools (archive/spool.h). A zeroed cursor is before the first. */
typedef struct lk_spool_cursor {
    uint64_t spool;    /* the number of the spool that was read last */
    bool read_in_full; /* If this is false, the spool must be kept for the next start. */
    lk_error error;    /* the latest failure, or empty */
} lk_spool_cursor;

/*
 * Offers the next spool's frames to `pipeline`, which must hold no burst. Returns false if there is
 * no further spool. This waits without a deadline, since new frames must not overtake spooled ones.
 */
bool lk_paused_bursts_read_spool(lk_paused_bursts *self, lk_pipeline *pipeline,
                                 lk_spool_cursor *cursor);
