/* The pipeline's state and helpers, shared by pipeline.c and assembler.c and by nothing else. */
#pragma once

#include "daemon/pipeline/pipeline.h"
#include "daemon/pipeline/timed_out_bursts.h"

struct lk_pipeline {
    lk_channel_params params;
    bool senders_can_retry, sealed;
    lk_memory_budget memory;
    lk_error shortage;
    lk_ranker *ranker;
    lk_burst_list open;
    lk_burst_list following; /* ranked, and waiting for the leading channel's choice */
    lk_burst_list ranked;    /* ready for lk_pipeline_take */
    /* Bursts that others still refer to, and the latest few, to recognise frames sent twice. */
    lk_burst_list released;
    lk_burst_cache *cache;
    lk_timed_out_bursts timed_out;
    lk_sender_streams senders;
    lk_leader_choices leader_choices;
    int64_t now_ns; /* from the latest call */
    int64_t keep_all_until_ns;
    int64_t next_flush_ns; /* before this, runs of frames are measured only if they are full */
    size_t cards_bytes;
    lk_pipeline_stats stats;

    bool waiting; /* the latest offer ended in LK_WAIT */
    int64_t waiting_since_ns;
    /*
     * A burst that the waiting frame closed by reusing its id, or NULL. Its frames that arrived
     * twice were really the start of the new burst, and will be copied there.
     */
    lk_burst *superseded;
};

static inline bool has_index(const lk_burst *burst, int index)
{
    return index < burst->count && burst->slots[index].verdict != LK_MISSING;
}

/* Calls lk_memory_budget_reserve, and evicts cached bursts for as long as that fails. */
void *lk_pipeline_take_memory(lk_pipeline *self, const lk_burst_cost *cost);

/* Changes a burst's params so that every valid frame is kept. */
void lk_pipeline_keep_all_frames(lk_burst *burst);

/* Ranks an open burst as it stands, and queues it to be taken. */
void lk_pipeline_close_burst(lk_pipeline *self, lk_burst *burst);

/* Copies a frame into its empty slot, and starts measuring it. False if out of memory. */
bool lk_pipeline_put(lk_pipeline *self, lk_burst *burst, const lk_frame *frame);

/*
 * Opens a burst in the reserved block `pixels`, with the repeated frames of a `superseded` burst.
 * If out of memory, it releases the block and returns NULL.
 */
lk_burst *lk_pipeline_open_in(lk_pipeline *self, void *pixels, const lk_frame *frame, int count);

/* Copies the frames of `from` with indices in [`first`, `end`) to `to`, with `first` becoming 0. */
void lk_pipeline_copy_frames(lk_pipeline *self, lk_burst *to, const lk_burst *from, int first,
                             int end);

/*
 * Replaces the ranked burst `old` by an unranked one in the same memory, with the frames that
 * lk_pipeline_copy_frames copies. If out of memory, it returns NULL and changes nothing.
 */
lk_burst *lk_pipeline_reopen(lk_pipeline *self, lk_burst *old, int count, int first, int end);

/* Delays the time-outs by the time for which the latest frame has waited for memory. */
void lk_pipeline_end_wait(lk_pipeline *self, int64_t now_ns);
