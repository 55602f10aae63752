/*
 * Tells a sender's bursts apart. The daemon knows a burst by its run and id, so an id that is used
 * again gets another run, and the rest of a burst keeps its run however late it comes.
 */
#pragma once

#include "daemon/io/digest.h"

enum { LK_RUN_SIZE = LK_DIGEST_TEXT_SIZE, LK_ROSTER_LENGTH = 1024 };

typedef struct lk_roster_entry {
    char id[LK_ID_SIZE], run[LK_RUN_SIZE];
    const void *tag;
    lk_format format;
    lk_kind kind;
    int count;
    uint8_t taken[LK_CEIL_DIV(LK_MAX_FRAMES, 8)]; /* a bit for each index */
} lk_roster_entry;

typedef struct lk_roster {
    lk_digest run; /* of new bursts: random at first, then counted up */
    int64_t bursts;
    lk_roster_entry entries[LK_ROSTER_LENGTH]; /* a ring of the latest */
} lk_roster;

/* For one that is zeroed. */
bool lk_roster_start(lk_roster *self, lk_error *error);

/*
 * The burst that a checked frame continues or begins. NULL if it is unlike the rest of its burst.
 * Nothing more changes until lk_roster_take.
 */
lk_roster_entry *lk_roster_place(lk_roster *self, const lk_frame *frame, const void *tag,
                                 lk_error *error);
void lk_roster_take(lk_roster_entry *entry, int index);
