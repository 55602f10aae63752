/*
 * Forms bursts for a sender that gives only its camera's frame counter, the "running number", in
 * place of a burst's id and an index. Each `length` consecutive numbers are a burst, counted from
 * the first number seen. A number that steps back may be a repeat, a late frame or a counter that
 * has restarted. The digests of the recent frames tell these apart.
 *
 * A camera's counter also runs on from one acquisition to the next, and an acquisition need not be
 * a whole number of bursts. Frames that follow a pause are first treated as the rest of the current
 * burst. If they run past its end with no further pause, they were a new acquisition, and bursts
 * are counted from the first of them.
 *
 * This is part of the pipeline, so only one thread at a time may use it.
 */
#pragma once

#include "daemon/pipeline/frame.h"

/* A number that steps back by this much or more is a restart. It is twice the longest burst. */
enum { LK_MAX_RECENT_NUMBERS = 2 * LK_MAX_FRAMES };

/* Bursts begin at the numbers `first`, `first + length`, `first + 2 * length` and so on. */
typedef struct lk_burst_grid {
    int64_t first;
    int length;
} lk_burst_grid;

/* What came between two frames. */
typedef enum lk_gap {
    LK_NO_GAP,
    LK_PAUSE, /* a time-out, after which the acquisition may or may not go on */
    LK_IDLE,  /* so long a gap that a new acquisition has certainly begun */
} lk_gap;

/* The state of one sender's counter. A zeroed struct has seen no frame. */
typedef struct lk_frame_counter {
    lk_burst_grid grid;          /* its `length` is 0 before the first frame */
    lk_burst_grid previous_grid; /* places late frames from before `grid.first` */
    int64_t highest;             /* the highest number since the counter started */
    lk_gap gap;                  /* between the latest frame and the next; the caller sets it */
    int64_t first_after_pause;   /* the first number that followed the latest pause */
    /* The latest frames were consecutive repeats, from `repeats_first` to before `repeats_end`. */
    int64_t repeats_first, repeats_end;
    struct {
        bool seen;
        int64_t number;
        lk_digest digest;
    } recent[LK_MAX_RECENT_NUMBERS]; /* indexed by the number, modulo this array's length */
} lk_frame_counter;

/* Where a frame belongs, and what its number has revealed about earlier frames. */
typedef struct lk_burst_position {
    int64_t first_number;   /* of the frame's burst */
    int index, count;       /* the frame's index in that burst, and the burst's length */
    bool restarted;         /* The counter starts anew with this frame's burst. */
    int64_t skipped_bursts; /* how many whole bursts the counter jumped over to reach this frame */
    /*
     * If `moved_by` is not 0, a new acquisition began within the burst whose first number is
     * `moved_from`. That burst's frames from index `moved_by` on must move to a burst of their own.
     */
    int64_t moved_from;
    int moved_by;
} lk_burst_position;

/*
 * Returns the position of a frame, whose `number` must not be negative. A changed `length` takes
 * effect with the next burst. A frame that is placed again gets the same position, but no restart
 * or skip is reported a second time.
 */
lk_burst_position lk_frame_counter_place(lk_frame_counter *self, int64_t number, lk_digest digest,
                                         int length);

/* Starts counting as if the camera had paused just before `number`, at `index` in its burst. */
void lk_frame_counter_resume(lk_frame_counter *self, int64_t number, int index, int length);

/* Whether a frame would restart the counter, or is too far behind it to be merely late. */
bool lk_frame_counter_conflicts(const lk_frame_counter *self, int64_t number, lk_digest digest);

/* Makes the next frame restart the counter. */
void lk_frame_counter_reset(lk_frame_counter *self);

/* Writes the id of the burst that begins with `first_number`. */
void lk_burst_id_from_number(char id[LK_ID_SIZE], int64_t first_number);
