/*
 * Remembers the bursts that were closed with frames still missing, so that the pipeline knows the
 * rest of one when it comes, and how long its camera pauses. The archive has the last word on what
 * belongs together: forgetting a burst here only makes it cost more.
 */
#pragma once

#include "daemon/pipeline/burst.h"

enum { LK_UNFINISHED_KEPT = 32 };

typedef struct lk_unfinished {
    char id[LK_ID_SIZE];
    char *run;
    int stream;
    lk_format format;
    lk_raster raster;
    lk_kind kind;
    int timeout_ms;

    int closings;
    int64_t quiet_since_ns; /* its latest frame or closing */
    int64_t longest_pause_ns;
    double latest_time_s; /* of the frame that came last, or NaN */

    int received, count;
    struct {
        bool received;
        int connection; /* that it came by */
        lk_digest digest;
    } frames[];
} lk_unfinished;

/* Zeroed, it is empty. */
typedef struct lk_unfinished_set {
    lk_unfinished *at[LK_UNFINISHED_KEPT];
} lk_unfinished_set;

void lk_unfinished_set_clear(lk_unfinished_set *self);

/* The one with the frame's id, run and stream, or NULL. */
lk_unfinished *lk_unfinished_find(const lk_unfinished_set *self, const lk_frame *frame);
void lk_unfinished_forget(lk_unfinished_set *self, const lk_frame *frame);

/* Notes a burst that is being closed, or forgets it if no frame is missing any more. */
void lk_unfinished_note_closing(lk_unfinished_set *set, const lk_burst *burst, int64_t now_ns);

/* The connection by which another frame came for this one's place, or 0. */
int lk_unfinished_contradicted(const lk_unfinished *self, const lk_frame *frame);

/* False if the frame shows that the id is in use again, for another burst. */
bool lk_unfinished_admits(const lk_unfinished *self, const lk_frame *frame, int64_t now_ns);

/* For a frame that it admits. */
void lk_unfinished_add(lk_unfinished *self, const lk_frame *frame, int64_t now_ns);

/* For a frame that was stored before it was first noted. */
void lk_unfinished_add_earlier(lk_unfinished *self, const lk_frame *frame);

/* For how long beyond `timeout_ms` the burst should stay open without a frame. Mostly 0. */
int64_t lk_unfinished_extra_wait_ns(const lk_unfinished *self);
