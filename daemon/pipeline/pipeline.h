/*
 * One channel's way from frames to ranked bursts:
 *
 *     offer ... offer -> (complete, or timed out) -> take -> (the caller stores it) -> release
 *
 * The rest of a burst that timed out comes as a burst of its own. The caller finds the frames that
 * it stored before, and has the two ranked as one: take -> rejoin -> take -> release.
 *
 * It starts no thread and reads no clock: `now_ns` is the caller's, on any steady scale. One
 * thread at a time.
 */
#pragma once

#include "daemon/pipeline/burst_cache.h"
#include "daemon/pipeline/follow.h"
#include "daemon/pipeline/memory_budget.h"
#include "daemon/pipeline/sender_streams.h"

typedef struct lk_pipeline lk_pipeline;

typedef struct lk_pipeline_options {
    lk_ranker_options ranker;
    size_t memory_bytes; /* these two are lk_memory_limit's */
    int threads;
    /*
     * When open bursts fill the memory, waiting would hold back the very frames that complete
     * them. Then a newcomer is told to retry if senders can be told; if not, the oldest is closed.
     */
    bool senders_can_retry;
    lk_paused_finder paused;
    lk_burst_cache *cache; /* borrowed, or NULL; bursts are evicted from it to make room */
} lk_pipeline_options;

typedef enum lk_outcome {
    LK_TAKEN,
    LK_WAIT,    /* offer it again after a release; time-outs stand still until then */
    LK_RETRY,   /* refused for now */
    LK_REFUSED, /* refused for good */
} lk_outcome;

typedef struct lk_pipeline_stats {
    /* Since the start. */
    int64_t frames, bytes, repeats, timeouts, evictions, restarts, skipped_bursts;
    int64_t clashes; /* see lk_senders */
    /* Now. A closed burst counts until it is released. */
    int open_bursts, closed_bursts;
    size_t used_bytes;
    int64_t shortages;        /* since the start, bursts that were opened with too little memory */
    const lk_error *shortage; /* what the latest of them lacked; lasts until the next call */
    lk_shape shape;           /* of the latest burst, or zeros */
    const char *fault;        /* see lk_ranker_fault; lasts until the next call */
} lk_pipeline_stats;

lk_pipeline *lk_pipeline_new(const lk_pipeline_options *options, const lk_channel_params *params,
                             lk_error *error);
/* Every burst that was taken must have been released. Accepts NULL. */
void lk_pipeline_free(lk_pipeline *self);

/* Does ahead of time what would slow the first burst of this shape. Only while it holds none. */
bool lk_pipeline_prepare(lk_pipeline *self, lk_shape shape, lk_error *error);

/* For the bursts that open from now on. */
void lk_pipeline_set_params(lk_pipeline *self, const lk_channel_params *params);

/* Sets memory aside for the frames that so many peers can queue. */
void lk_pipeline_set_peers(lk_pipeline *self, int peers);

/* Keeps every frame of the bursts that are open at any time from now until then. */
void lk_pipeline_keep_all(lk_pipeline *self, int64_t now_ns, int64_t until_ns);

/*
 * Where this frame will go whatever its digest, or NULL if that is not known yet. The caller may
 * copy the pixels there itself, and must then offer the frame, with them there, as its next step.
 */
void *lk_pipeline_vacancy(const lk_pipeline *self, const lk_frame *frame);

/* Copies the frame in and starts measuring it. A refusal comes with its reason. */
lk_outcome lk_pipeline_offer(lk_pipeline *self, const lk_frame *frame, int64_t now_ns,
                             lk_error *reason);

/* Tells it what its leader chose. A closed burst waits for that, for `timeout_ms` at most. */
void lk_pipeline_add_leader_choice(lk_pipeline *self, const lk_leader_choice *lead, int64_t now_ns);

/* Deals with the bursts that have timed out. Returns when to call again: INT64_MAX for never. */
int64_t lk_pipeline_tick(lk_pipeline *self, int64_t now_ns);

/* Puts off the time-outs by a span in which the caller was held up, and so heard nobody. */
void lk_pipeline_extend_timeouts(lk_pipeline *self, int64_t span_ns);

/* Closes every open burst as it stands, and waits for no leader. */
void lk_pipeline_flush(lk_pipeline *self);

/* From now on no burst is opened. */
void lk_pipeline_seal(lk_pipeline *self);

/* The next closed burst, ranked, or NULL. It keeps its memory until it is released. */
lk_burst *lk_pipeline_take(lk_pipeline *self);
void lk_pipeline_release(lk_pipeline *self, lk_burst *burst);

/*
 * Ranks a burst that was taken again, with these frames added, which lie in its empty places. That
 * frees it: the burst that is returned stands for it, and comes out of lk_pipeline_take in its
 * turn.
 */
lk_burst *lk_pipeline_rejoin(lk_pipeline *self, lk_burst *rest, const lk_earlier_frames *earlier);

/*
 * A burst that is kept open beyond its time-out, and has frames that a crash would lose; or NULL.
 * They are those of its `arrivals` from `first` on. The caller saves them, and says how that went
 * before it releases the burst. If it could not, the burst is closed.
 */
lk_burst *lk_pipeline_take_unsaved(lk_pipeline *self, int *first);
void lk_pipeline_note_saving(lk_pipeline *self, lk_burst *burst, bool saved);

/* How many frames have not come yet, of a burst that lk_pipeline_take_unsaved just gave. */
int lk_pipeline_missing(const lk_pipeline *self, const lk_burst *burst);

lk_pipeline_stats lk_pipeline_get_stats(const lk_pipeline *self);
