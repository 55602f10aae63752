/*
 * Forms bursts from a camera's running frame numbers: every `length` numbers from the first one
 * seen. A number that steps back may be a repeat, a straggler or a counter that started again; the
 * digests of the latest frames tell which.
 */
#pragma once

#include "daemon/core/frame.h"

enum { LK_NUMBERS_REMEMBERED = 2 * LK_MAX_FRAMES };

/* Bursts of `length` numbers, from `first`. */
typedef struct lk_cadence {
    int64_t first;
    int length;
} lk_cadence;

/* Zeroed, it has seen nothing. */
typedef struct lk_numbering {
    lk_cadence cadence; /* of no length before the first frame */
    lk_cadence earlier; /* before the length last changed */
    int64_t highest;
    int64_t repeats_first, repeats_end; /* the latest frames, if they were repeats in a row */
    struct {
        bool seen;
        int64_t number;
        lk_digest digest;
    } recent[LK_NUMBERS_REMEMBERED];
} lk_numbering;

typedef struct lk_position {
    int64_t first_number; /* of the burst */
    int index, count;
    bool restarted;         /* the count begins anew, with this frame's burst */
    int64_t skipped_bursts; /* passed over whole, just before this one */
} lk_position;

/*
 * Places a number, which is not negative. A new `length` takes effect with the next burst. Placing
 * the same frame again gives the same place, and reports no restart or skip a second time.
 */
lk_position lk_numbering_place(lk_numbering *self, int64_t number, lk_digest digest, int length);

/* Makes the next frame start the count anew. */
void lk_numbering_reset(lk_numbering *self);
