/*
 * Turns one channel's frames into ranked bursts:
 *
 *     offer ... offer -> (complete, or timed out) -> take -> (the caller stores it) -> release
 *
 * Frames that arrive after their burst has timed out form a burst of their own. The caller reads
 * the earlier frames back, and has them all ranked together: take -> merge -> take -> release.
 *
 * assembler.c finds the burst for each frame, and pipeline.c takes it from opening to release. The
 * pipeline starts no thread, opens no file and reads no clock: `now_ns` is the caller's time, on
 * any steady scale. One thread at a time.
 */
#pragma once

#include "daemon/pipeline/burst_cache.h"
#include "daemon/pipeline/follower_selection.h"
#include "daemon/pipeline/memory_budget.h"
#include "daemon/pipeline/sender_streams.h"

typedef struct lk_pipeline lk_pipeline;

typedef struct lk_pipeline_options {
    lk_ranker_options ranker;
    size_t memory_bytes; /* this and `threads` are as in lk_memory_limit */
    int threads;
    /*
     * When open bursts fill the memory, waiting would hold back the very frames that complete them.
     * If this is true, a new burst's frame then gets LK_RETRY. If not, the oldest burst closes.
     */
    bool senders_can_retry;
    lk_paused_burst_finder paused;
    lk_burst_cache *cache; /* borrowed, or NULL; bursts are evicted from it to make room */
} lk_pipeline_options;

typedef enum lk_offer_result {
    LK_ACCEPTED,
    LK_WAIT,    /* memory is full: offer it again later; time-outs are paused until then */
    LK_RETRY,   /* refused, but the sender may try again */
    LK_REFUSED, /* refused, and trying again will not help */
} lk_offer_result;

typedef struct lk_pipeline_stats {
    /* Totals since the start. */
    int64_t frames, bytes, repeats, timeouts, evictions, restarts, skipped_bursts;
    int64_t clashes; /* of senders that use the same ids (sender_streams.h) */
    /* The present state. A closed burst counts until it is released. */
    int open_bursts, closed_bursts;
    size_t used_bytes;
    int64_t shortages;        /* since the start, bursts that were opened with too little memory */
    const lk_error *shortage; /* what the latest of them lacked; lasts until the next call */
    lk_shape shape;           /* of the latest burst, or zeros */
    const char *gpu_error;    /* from lk_ranker_gpu_error; lasts until the next call */
} lk_pipeline_stats;

lk_pipeline *lk_pipeline_new(const lk_pipeline_options *options, const lk_channel_params *params,
                             lk_error *error);
/* Every burst that was taken must have been released. Accepts NULL. */
void lk_pipeline_free(lk_pipeline *self);

/* Warms up for bursts of `shape` (warmup.h). The pipeline must hold no burst. */
bool lk_pipeline_warm_up(lk_pipeline *self, lk_shape shape, lk_error *error);

/* Sets the params of the bursts that open from now on. */
void lk_pipeline_set_params(lk_pipeline *self, const lk_channel_params *params);

/* Sets the number of the socket's connections, each of whose queues takes memory. */
void lk_pipeline_set_peers(lk_pipeline *self, int peers);

/*
 * Sets the memory that masters take besides one dark and one flat. It counts only if `memory_mib`
 * is set.
 */
void lk_pipeline_set_master_bytes(lk_pipeline *self, size_t bytes);

/* Keeps every frame of the bursts that are open at any time from `now_ns` to `until_ns`. */
void lk_pipeline_keep_all(lk_pipeline *self, int64_t now_ns, int64_t until_ns);

/*
 * Returns where the frame's pixels will go, or NULL if that depends on its digest or on a new
 * burst. The caller may copy them there while it computes the digest. Its next call must then offer
 * the frame, with `pixels` pointing there.
 */
void *lk_pipeline_frame_buffer(const lk_pipeline *self, const lk_frame *frame);

/* Copies the frame in, to be measured. LK_RETRY and LK_REFUSED set `reason`. */
lk_offer_result lk_pipeline_offer(lk_pipeline *self, const lk_frame *frame, int64_t now_ns,
                                  lk_error *reason);

/* Passes on the leading channel's choice, for which a closed burst waits up to `timeout_ms`. */
void lk_pipeline_add_leader_choice(lk_pipeline *self, const lk_leader_choice *choice,
                                   int64_t now_ns);

/*
 * Closes the bursts that have timed out, and has waiting frames measured. Returns when to call
 * again, or INT64_MAX for never.
 */
int64_t lk_pipeline_tick(lk_pipeline *self, int64_t now_ns);

/* Delays all time-outs by `span_ns`, for which the caller was unable to receive frames. */
void lk_pipeline_extend_timeouts(lk_pipeline *self, int64_t span_ns);

/* Closes every open burst as it stands, and waits for no leader. */
void lk_pipeline_flush(lk_pipeline *self);

/* Stops opening new bursts, for shutdown. The open ones still accept frames. */
void lk_pipeline_seal(lk_pipeline *self);

/* Returns the next ranked burst, or NULL. The caller borrows the pipeline's reference to it. */
lk_burst *lk_pipeline_take(lk_pipeline *self);

/* Gives a taken burst back. Its memory is reused once all other references have been dropped. */
void lk_pipeline_release(lk_pipeline *self, lk_burst *burst);

/*
 * Ranks `rest`, a taken burst of late frames, together with the `earlier` frames, whose pixels the
 * caller has read into its empty places. The returned burst replaces `rest`, which must not be used
 * again, and lk_pipeline_take returns it in its turn.
 */
lk_burst *lk_pipeline_merge(lk_pipeline *self, lk_burst *rest, const lk_partial_burst *earlier);

/*
 * Returns a paused burst with frames that a crash would lose, or NULL. They are its `arrivals` from
 * `first` on. The caller appends them to a spool, and reports the result before it releases the
 * burst. If they could not be `saved`, the burst is closed.
 */
lk_burst *lk_pipeline_take_unspooled(lk_pipeline *self, int *first);
void lk_pipeline_report_spooling(lk_pipeline *self, lk_burst *burst, bool saved);

/* Counts the frames yet to arrive, of a burst that lk_pipeline_take_unspooled returned. */
int lk_pipeline_missing(const lk_pipeline *self, const lk_burst *burst);

lk_pipeline_stats lk_pipeline_get_stats(const lk_pipeline *self);
