/*
 * Keeps the senders of one channel apart. Frames with different values of `run` never mix. Senders
 * that share a run, or give none, are at first treated as one, since a sender may use several
 * connections or reconnect. When the frames of two connections contradict each other, one of the
 * connections is separated into a stream of its own. Only frames of the same run and stream form a
 * burst or share a counter of running numbers.
 *
 * This is part of the pipeline, so only one thread at a time may use it.
 */
#pragma once

#include "daemon/pipeline/frame_counter.h"

/* A channel normally has one sender, so a few of each are enough. The oldest is replaced. */
enum { LK_MAX_SEPARATIONS = 8, LK_MAX_SENDER_COUNTERS = 8 };

/*
 * A sender's first running number may continue a burst that paused before this process started.
 * `find` returns the frame's index in such a stored burst of `count` frames, or 0 if there is none.
 */
typedef struct lk_paused_burst_finder {
    int (*find)(void *context, const lk_frame *frame, int count, int timeout_ms);
    void *context;
} lk_paused_burst_finder;

/* A zeroed struct knows no sender. */
typedef struct lk_sender_streams {
    lk_paused_burst_finder paused; /* optional */
    int64_t separation_count;      /* since the start; `separations` is a ring of the latest */
    struct lk_separation {
        int connection, other; /* `connection` was separated because it contradicted `other` */
        bool other_was_last;   /* The latest frame of the two came from `other`. */
        int alternations;      /* how often the two have taken turns since */
    } separations[LK_MAX_SEPARATIONS];
    int64_t clashes; /* how often two separated connections proved to be sending at once */

    struct lk_sender_counter *counters[LK_MAX_SENDER_COUNTERS]; /* owned, or NULL */
} lk_sender_streams;

/* Frees the `counters`. */
void lk_sender_streams_clear(lk_sender_streams *self);

/* Returns the stream of a connection's frames, which is 0 unless it has been separated. */
int lk_sender_streams_find(const lk_sender_streams *self, int connection);

/* Sets the `stream` of a frame that has arrived, and updates `clashes`. */
void lk_sender_streams_assign(lk_sender_streams *self, lk_frame *frame);

/*
 * Moves `frame`, which contradicts a frame from the connection `other`, to a new stream. Returns
 * false and does nothing if the frame also came from `other`, if either connection is unknown, or
 * if the frame has a stream of its own already.
 */
bool lk_sender_streams_separate(lk_sender_streams *self, lk_frame *frame, int other);

/*
 * Finds the `position` of a frame with a running number, using its sender's counter. A sender's
 * first frame does not count as `restarted`. Returns false if out of memory.
 */
bool lk_sender_streams_place(lk_sender_streams *self, lk_frame *frame,
                             const lk_channel_params *params, int64_t now_ns,
                             lk_burst_position *position);

/* Records that the socket was not read for `span_ns`, so that this is not taken for a pause. */
void lk_sender_streams_skip_time(lk_sender_streams *self, int64_t span_ns);
