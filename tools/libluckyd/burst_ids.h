/*
 * Tells a sender's bursts apart. The daemon knows a burst by its run and id, so an id that is used
 * again gets another run, and the rest of a burst keeps its run however late it comes.
 */
#pragma once

#include "daemon/pipeline/frame.h"

enum { LK_RUN_SIZE = LK_DIGEST_TEXT_SIZE, LK_BURST_IDS_LENGTH = 1024 };

typedef struct lk_burst_ids_entry {
    char id[LK_ID_SIZE], run[LK_RUN_SIZE];
    const void *tag;
    lk_format format;
    lk_kind kind;
    int count;
    uint8_t taken[LK_CEIL_DIV(LK_MAX_FRAMES, 8)]; /* a bit for each index */
} lk_burst_ids_entry;

typedef struct lk_burst_ids {
    lk_digest run; /* of new bursts: random at first, then counted up */
    int64_t bursts;
    lk_burst_ids_entry entries[LK_BURST_IDS_LENGTH]; /* a ring of the latest */
} lk_burst_ids;

/* For one that is zeroed. */
bool lk_burst_ids_start(lk_burst_ids *self, lk_error *error);

/*
 * The burst that a checked frame continues or begins. NULL if it is unlike the rest of its burst.
 * Nothing more changes until lk_burst_ids_take.
 */
lk_burst_ids_entry *lk_burst_ids_place(lk_burst_ids *self, const lk_frame *frame, const void *tag,
                                       lk_error *error);
void lk_burst_ids_take(lk_burst_ids_entry *entry, int index);
