/*
 * Keeps apart the senders of one channel. `run` does that by itself. Senders that share a run, or
 * have none, count as one, since one may use several connections or connect again. Once frames of
 * two connections contradict each other, one of them gets a stream of its own, and only frames of
 * one run and stream form a burst or share a count of running numbers.
 */
#pragma once

#include "daemon/pipeline/running_numbers.h"

enum { LK_SEPARATIONS_KEPT = 8, LK_COUNTS_KEPT = 8 };

/*
 * Asked about a sender's first running number, which may follow a pause that began before this
 * process did. Gives its index in a stored burst of `count` frames that lacks it, or else 0.
 */
typedef struct lk_paused_finder {
    int (*find)(void *context, const lk_frame *frame, int count, int timeout_ms);
    void *context;
} lk_paused_finder;

/* Zeroed, it has heard nobody. */
typedef struct lk_senders {
    lk_paused_finder paused; /* or zeros */
    int64_t separation_count;
    struct lk_separation {
        int connection, other;
        bool other_was_last;
        int turns; /* how often the two have alternated since */
    } separations[LK_SEPARATIONS_KEPT];
    int64_t clashes; /* how often two separated connections proved to be sending at once */

    struct lk_running_count *counts[LK_COUNTS_KEPT];
} lk_senders;

void lk_senders_clear(lk_senders *self);

/* The stream of a connection's frames: 0, unless it has been separated. */
int lk_senders_stream(const lk_senders *self, int connection);

/* Gives a frame its stream, and watches for clashes. */
void lk_senders_hear(lk_senders *self, lk_frame *frame);

/*
 * For a frame that contradicts one from the connection `other`. Moves it to a new stream, and
 * returns true, unless that connection is its own or it has a stream of its own already.
 */
bool lk_senders_separate(lk_senders *self, lk_frame *frame, int other);

/*
 * Places a frame by its running number, in its own sender's count. `restarted` is not set by a
 * sender's first frame. False if out of memory.
 */
bool lk_senders_place(lk_senders *self, lk_frame *frame, const lk_channel_params *params,
                      int64_t now_ns, lk_position *place);

/* For a span in which nobody could be heard, and which is therefore no silence. */
void lk_senders_put_off(lk_senders *self, int64_t span_ns);
