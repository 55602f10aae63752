/*
 * What the pipeline's two files share. pipeline_intake.c finds or opens the burst for each frame,
 * and pipeline.c takes a burst from its opening to its release.
 */
#pragma once

#include "daemon/pipeline/pipeline.h"
#include "daemon/pipeline/timed_out_bursts.h"

struct lk_pipeline {
    lk_channel_params params;
    bool senders_can_retry, sealed;
    lk_memory memory;
    lk_error shortage;
    lk_ranker *ranker;
    lk_burst_list open, following, ranked;
    /* Those that others still refer to, with their pixels, and the latest few for their digests. */
    lk_burst_list released;
    lk_burst_cache *cache;
    size_t retained_bytes; /* of the arena, that released bursts still occupy */
    lk_unfinished_set unfinished;
    lk_senders senders;
    lk_leader_choices leads;
    int64_t now_ns; /* as last told */
    int64_t keep_all_until_ns;
    size_t cards_bytes;
    lk_pipeline_stats stats;

    bool waiting; /* the latest offer ended in LK_WAIT */
    int64_t waiting_since_ns;
    lk_burst *superseded; /* closed by the waiting frame, whose burst is owed its repeats */
};

static inline bool has_index(const lk_burst *burst, int index)
{
    return index < burst->count && burst->slots[index].verdict != LK_MISSING;
}

/* By the rules of the bursts that open now. */
bool lk_pipeline_find_cost(const lk_pipeline *self, const lk_frame *frame, int count,
                           lk_burst_cost *cost, lk_error *error);

/* Calls lk_memory_take, and evicts cached bursts for as long as that fails. */
void *lk_pipeline_take_memory(lk_pipeline *self, const lk_burst_cost *cost);

/* Changes a burst's rules so that every valid frame is kept. */
void lk_pipeline_keep_whole(lk_burst *burst);

/* Ranks an open burst as it stands, and queues it to be taken. */
void lk_pipeline_close_burst(lk_pipeline *self, lk_burst *burst);

/* Copies a frame into its empty slot, and starts measuring it. False if out of memory. */
bool lk_pipeline_put(lk_pipeline *self, lk_burst *burst, const lk_frame *frame);

/*
 * Opens a burst in a block of the arena, or gives the block back. What looked like repeats of a
 * superseded burst, until a frame differed, was the start of this one.
 */
lk_burst *lk_pipeline_open_in(lk_pipeline *self, void *pixels, const lk_frame *frame, int count);

/* Puts the frames that `from` has from `first` up to `end` into `to`, `first` places earlier. */
void lk_pipeline_copy_frames(lk_pipeline *self, lk_burst *to, const lk_burst *from, int first,
                             int end);

/*
 * Replaces a burst that has been judged by one that has not, in the same memory, with frames as
 * lk_pipeline_copy_frames gives them. If out of memory it gives NULL, and changes nothing.
 */
lk_burst *lk_pipeline_reopen(lk_pipeline *self, lk_burst *old, int count, int first, int end);

/* Puts off the time-outs by however long the latest frame has waited for room. */
void lk_pipeline_end_wait(lk_pipeline *self, int64_t now_ns);
