/*
 * Remembers the bursts that were closed with frames still missing. The pipeline can then recognise
 * the rest of such a burst, and learn how long its camera pauses. This is only a cache: the archive
 * decides which frames belong together, so forgetting a burst here costs time but loses nothing.
 *
 * This is part of the pipeline, so only one thread at a time may use it.
 */
#pragma once

#include "daemon/pipeline/burst.h"

/* Beyond this many, the burst that has been quiet for longest is forgotten. */
enum { LK_MAX_TIMED_OUT_BURSTS = 32 };

/* The record of one such burst. It covers every frame so far, whether stored or still in memory. */
typedef struct lk_timed_out_burst {
    char id[LK_ID_SIZE];
    char *run; /* owned, or NULL */
    int stream;
    lk_format format;
    lk_pixel_layout pixel_layout;
    lk_kind kind;
    int timeout_ms;

    int times_closed;
    int64_t quiet_since_ns; /* when its latest frame came or it was closed, whichever is later */
    int64_t longest_pause_ns;
    double latest_time_s; /* the `time` of the frame that came last, or NaN */

    int received, count;
    struct {
        bool received;
        int connection; /* on which the frame arrived */
        lk_digest digest;
    } frames[];
} lk_timed_out_burst;

/* A zeroed set is empty. */
typedef struct lk_timed_out_bursts {
    lk_timed_out_burst *at[LK_MAX_TIMED_OUT_BURSTS]; /* owned, or NULL */
} lk_timed_out_bursts;

void lk_timed_out_bursts_clear(lk_timed_out_bursts *self);

/* Returns the record with the frame's burst id, run and stream, or NULL. */
lk_timed_out_burst *lk_timed_out_bursts_find(const lk_timed_out_bursts *self,
                                             const lk_frame *frame);

/* Removes the record with the frame's burst id, run and stream, if there is one. */
void lk_timed_out_bursts_remove(lk_timed_out_bursts *self, const lk_frame *frame);

/* Records a burst that is being closed, or forgets it if none of its frames is missing any more. */
void lk_timed_out_bursts_record_close(lk_timed_out_bursts *set, const lk_burst *burst,
                                      int64_t now_ns);

/* If a different frame has already come with this frame's index, returns its connection, else 0. */
int lk_timed_out_burst_conflicting_connection(const lk_timed_out_burst *self,
                                              const lk_frame *frame);

/* Whether the frame can belong to the burst. If not, the id is being reused for a new burst. */
bool lk_timed_out_burst_accepts(const lk_timed_out_burst *self, const lk_frame *frame,
                                int64_t now_ns);

/* Records a newly arrived frame, for which lk_timed_out_burst_accepts must have returned true. */
void lk_timed_out_burst_add(lk_timed_out_burst *self, const lk_frame *frame, int64_t now_ns);

/* Records a frame that was read back from the archive. After a restart the record lacks those. */
void lk_timed_out_burst_add_stored(lk_timed_out_burst *self, const lk_frame *frame);

/*
 * Returns how long beyond `timeout_ms` the burst should stay open without a frame. This is 0 unless
 * its camera has paused many times.
 */
int64_t lk_timed_out_burst_extra_wait_ns(const lk_timed_out_burst *self);
