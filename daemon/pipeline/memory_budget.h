/*
 * Keeps a channel within the setting `memory_mib`. A burst is opened only if all the memory that it
 * can come to need is free. Its pixels get a block of the arena. Its records and scoring memory are
 * allocated elsewhere, and only counted here. One thread at a time.
 */
#pragma once

#include "daemon/pipeline/arena.h"
#include "daemon/pipeline/ranker.h"

typedef struct lk_memory_limit {
    size_t bytes; /* `memory_mib`; if 0, any burst whose pixels fit the default arena is admitted */
    int threads;  /* the setting `threads`, since each thread has scratch memory */
    bool has_socket; /* frames come from a socket, whose queue takes memory too */
} lk_memory_limit;

/* Upper bounds on the memory that one burst takes. */
typedef struct lk_burst_cost {
    size_t pixel_bytes, record_bytes, cards_bytes; /* taken until the burst is released */
    size_t scoring_bytes;                          /* taken until the burst is ranked */
    size_t feature_bytes;                          /* the part of `scoring_bytes` for features */
    size_t shared_bytes; /* used by one burst at a time, so only the largest burst's counts */
    size_t post_bytes;   /* what the post-stages allocate for frames of this size, and then keep */
    size_t reconstruct_bytes; /* the part of `post_bytes` for the stage `reconstruct` */
    size_t post_pixels;       /* in one such frame; 0 if no post-stage could get the burst */
    size_t frame_bytes;

    /* What the burst must do without in order to fit. */
    enum { LK_LACKS_NOTHING, LK_LACKS_SELF_CALIBRATION, LK_LACKS_SCORING } lacks;
    size_t wanted_mib; /* the `memory_mib` with which it would lack nothing */
} lk_burst_cost;

/* The size of the arena. */
size_t lk_memory_pixel_bytes(lk_memory_limit limit);

/* The most that the masters of "latest" may take, besides one dark and one flat. */
size_t lk_memory_master_bytes(lk_memory_limit limit);

/* How many frames the socket may queue from each sender. */
int lk_memory_queued_frames(lk_memory_limit limit);

/*
 * Checks that `count` frames like `frame` can at least be held, without scoring. The error names
 * the `memory_mib` that they need.
 */
bool lk_burst_can_be_held(const lk_frame *frame, int count, const lk_channel_params *params,
                          lk_memory_limit limit, lk_error *error);

/* Computes the `cost` of such a burst, and fails when lk_burst_can_be_held does. */
bool lk_burst_cost_of(lk_burst_cost *cost, const lk_frame *frame, int count,
                      const lk_channel_params *params, lk_memory_limit limit, lk_error *error);

/*
 * Fails unless `lacks` is LK_LACKS_NOTHING. The error names the lack and the `memory_mib` needed.
 */
bool lk_burst_cost_check(const lk_burst_cost *cost, lk_error *error);

/* Sets a new burst's params so that it stays within `cost`. Call it before lk_ranker_begin. */
void lk_burst_cost_apply(const lk_burst_cost *cost, lk_burst *burst);

typedef struct lk_memory_budget {
    lk_memory_limit limit;
    lk_arena arena;
    lk_ranker *ranker; /* borrowed; it pins the arena, and keeps scoring memory between bursts */
    bool has_gpu;
    bool is_pinned; /* exactly the arena's usable `bytes` are pinned */
    int peers;      /* the socket's connections; the owner keeps this up to date */
    /* The part of the arena that released bursts still occupy. The owner keeps this up to date. */
    size_t retained_bytes;
    /* The masters' memory besides one dark and one flat. The owner keeps this up to date too. */
    size_t master_bytes;

    int count;
    struct lk_reservation {
        void *pixels;
        lk_burst_cost cost;
    } reservations[LK_ARENA_BLOCKS];
    size_t kept_scoring_bytes, kept_shared_bytes; /* the peaks since the ranker was last trimmed */
    struct lk_post_size {
        size_t pixels, reconstruct_bytes;
    } post_sizes[2];   /* the latest two frame sizes, which the post-stages stay ready for */
    size_t post_bytes; /* for those two sizes */
} lk_memory_budget;

/*
 * `backend` is the ranker's. Whether this succeeds or not, free the ranker and then call
 * lk_memory_budget_close.
 */
bool lk_memory_budget_open(lk_memory_budget *self, lk_memory_limit limit, lk_backend *backend,
                           lk_ranker *ranker, lk_error *error);
void lk_memory_budget_close(lk_memory_budget *self);

/*
 * Fails if a burst of this `cost`, even alone, leaves too little for the socket's queues, the
 * post-stages and the masters. None of those can be held back, so the limit will then be exceeded.
 */
bool lk_memory_budget_check_total(const lk_memory_budget *self, const lk_burst_cost *cost,
                                  lk_error *error);

/* Reserves `cost` and returns the pixels' block, or NULL if other bursts leave too little. */
void *lk_memory_budget_reserve(lk_memory_budget *self, const lk_burst_cost *cost);

/* These three identify a reservation by its block. */
const lk_burst_cost *lk_memory_budget_cost(lk_memory_budget *self, const void *pixels);
/* Ends the reservation of `scoring_bytes`, for a burst that will not be scored again. */
void lk_memory_budget_end_scoring(lk_memory_budget *self, const void *pixels);
void lk_memory_budget_release(lk_memory_budget *self, const void *pixels);

/* How many more bytes of cards fit, when all bursts together hold `held_bytes` of them. */
size_t lk_memory_budget_cards_allowance(const lk_memory_budget *self, size_t held_bytes);
