/*
 * Forms bursts from a camera's running frame numbers: every `length` numbers from the first one
 * seen. A number that steps back may be a repeat, a straggler or a counter that started again; the
 * digests of the latest frames tell which.
 *
 * The counter also runs on between acquisitions, whose lengths need not be whole bursts. Frames
 * that follow a pause are taken for the rest of the burst. If they then run past its end with no
 * further pause, they were a new acquisition, and bursts are counted from the first of them.
 */
#pragma once

#include "daemon/pipeline/frame.h"

enum { LK_NUMBERS_REMEMBERED = 2 * LK_MAX_FRAMES };

/* Bursts of `length` numbers, from `first`. */
typedef struct lk_cadence {
    int64_t first;
    int length;
} lk_cadence;

/* What came between two frames. After LK_IDLE a new acquisition is certain. */
typedef enum lk_gap { LK_NO_GAP, LK_PAUSE, LK_IDLE } lk_gap;

/* Zeroed, it has seen nothing. */
typedef struct lk_numbering {
    lk_cadence cadence; /* of no length before the first frame */
    lk_cadence earlier; /* before it last changed */
    int64_t highest;
    lk_gap gap;                         /* before the next frame */
    int64_t resumed;                    /* the first number after the latest pause */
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
    /* Unless `moved_by` is 0, the frames from that index of this burst on begin one of their own.
     */
    int64_t moved_from;
    int moved_by;
} lk_position;

/*
 * Places a number, which is not negative. A new `length` takes effect with the next burst. Placing
 * the same frame again gives the same place, and reports no restart or skip a second time.
 */
lk_position lk_numbering_place(lk_numbering *self, int64_t number, lk_digest digest, int length);

/* Starts the count as if it had paused just before `number`, which has this `index` in its burst.
 */
void lk_numbering_resume(lk_numbering *self, int64_t number, int index, int length);

/* Says what came between the latest frame and the next. */
void lk_numbering_note_gap(lk_numbering *self, lk_gap gap);

/* Whether a frame would restart the count, or lies further back than a straggler does. */
bool lk_numbering_contradicts(const lk_numbering *self, int64_t number, lk_digest digest);

/* The id of the burst that begins with this number. */
void lk_name_by_number(char id[LK_ID_SIZE], int64_t first_number);

/* Makes the next frame start the count anew. */
void lk_numbering_reset(lk_numbering *self);
