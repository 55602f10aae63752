/*
 * Decides which burst each of a sender's frames belongs to, and gives that burst its `run`. The
 * daemon identifies a burst by `run` and id. So a burst that reuses an id gets a new `run`, and the
 * late frames of a burst get the `run` of its earlier ones. Only the sender's thread may use it.
 */
#pragma once

#include "daemon/pipeline/frame.h"

enum {
    LK_RUN_SIZE = LK_DIGEST_TEXT_SIZE,
    /* The number of recent bursts that are remembered. A frame of an older one starts a new one. */
    LK_BURST_IDS_LENGTH = 1024,
};

typedef struct lk_burst_ids_entry {
    char id[LK_ID_SIZE], run[LK_RUN_SIZE];
    const void *tag;
    lk_format format;
    lk_kind kind;
    int count;
    uint8_t used_indices[LK_CEIL_DIV(LK_MAX_FRAMES, 8)]; /* one bit for each frame index */
} lk_burst_ids_entry;

typedef struct lk_burst_ids {
    lk_digest run;       /* the latest burst's `run`: a counter that starts at a random value */
    int64_t burst_count; /* how many entries were ever added */
    lk_burst_ids_entry entries[LK_BURST_IDS_LENGTH]; /* a ring buffer */
} lk_burst_ids;

/* Chooses the first `run`. `self` must be zeroed. */
bool lk_burst_ids_init(lk_burst_ids *self, lk_error *error);

/*
 * Returns the entry of the burst that `frame` continues, or adds one if `frame` starts a burst.
 * `frame` must be within the protocol's limits. Returns NULL if its format or kind differs from
 * that of the burst which it continues.
 */
lk_burst_ids_entry *lk_burst_ids_find_or_add(lk_burst_ids *self, const lk_frame *frame,
                                             const void *tag, lk_error *error);

/* Records that the burst has a frame at `index`. Another frame there then starts a new burst. */
void lk_burst_ids_mark_used(lk_burst_ids_entry *entry, int index);
