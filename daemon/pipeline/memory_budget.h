/*
 * Keeps a channel within `memory_mib`. A burst opens only when all that it can come to need is
 * free: its pixels, which lie in the arena, and its records and scoring, which are allocated
 * elsewhere and only counted here. docs/operating.md gives the figures.
 */
#pragma once

#include "daemon/pipeline/arena.h"
#include "daemon/pipeline/ranker.h"

typedef struct lk_memory_limit {
    size_t bytes; /* `memory_mib`; 0 for the default, under which any burst whose pixels fit does */
    int threads;  /* of the CPU back end, as the settings give them */
    bool has_socket; /* whose queue holds frames too */
} lk_memory_limit;

/* The most that a burst takes. */
typedef struct lk_burst_cost {
    size_t pixel_bytes, record_bytes, cards_bytes; /* until it is released */
    size_t scoring_bytes, feature_bytes; /* until it is ranked; the first has the second */
    size_t shared_bytes; /* that one burst uses at a time, so only the largest counts */
    size_t post_bytes;   /* that the post-stages take for frames of its size, and then keep */
    size_t post_pixels;  /* of such a frame; 0 if no post-stage could get the burst */
    size_t frame_bytes;

    /* What it must do without, if it is to fit at all. */
    enum { LK_LACKS_NOTHING, LK_LACKS_SELF_CALIBRATION, LK_LACKS_SCORING } lacks;
    size_t wanted_mib; /* the `memory_mib` with which it would lack nothing */
} lk_burst_cost;

/* The size of the arena. */
size_t lk_memory_pixel_bytes(lk_memory_limit limit);

/* How many frames the socket is to read ahead from each sender. */
int lk_memory_queued_frames(lk_memory_limit limit);

/* Whether there is room for `count` frames like this one, unscored. If not, says what would do. */
bool lk_burst_can_be_held(const lk_frame *frame, int count, const lk_channel_params *params,
                          lk_memory_limit limit, lk_error *error);

/* The same, with what they cost. */
bool lk_burst_cost_of(lk_burst_cost *cost, const lk_frame *frame, int count,
                      const lk_channel_params *params, lk_memory_limit limit, lk_error *error);

/* True if the burst lacks nothing; otherwise the error says what, and what would do. */
bool lk_burst_cost_check(const lk_burst_cost *cost, lk_error *error);

/* Holds a new burst to its cost. Call it before lk_ranker_begin. */
void lk_burst_cost_apply(const lk_burst_cost *cost, lk_burst *burst);

typedef struct lk_memory {
    lk_memory_limit limit;
    lk_arena arena;
    lk_ranker *ranker; /* borrowed; it keeps scoring memory from one burst for the next */
    bool has_gpu;      /* for which the judge pins the arena */
    bool is_pinned;    /* exactly the part that the arena lends */
    int peers;         /* of the socket; the owner's to set */

    int count;
    struct lk_memory_lease {
        void *pixels;
        lk_burst_cost cost;
    } leases[LK_ARENA_BLOCKS];
    size_t kept_scoring_bytes, kept_shared_bytes; /* the most since the judge was last trimmed */
    size_t post_pixels[2];                        /* of the latest frame size, and the one before */
    size_t post_bytes;                            /* for those two */
} lk_memory;

/* `backend` is the judge's first. Free the judge before lk_memory_close, even if this fails. */
bool lk_memory_open(lk_memory *self, lk_memory_limit limit, lk_backend *backend, lk_ranker *ranker,
                    lk_error *error);
void lk_memory_close(lk_memory *self);

/*
 * For a burst that has its block. Fails if even it alone leaves no room for the peers' queues and
 * the post-stages, neither of which can be held back.
 */
bool lk_memory_check_total(const lk_memory *self, const lk_burst_cost *cost, lk_error *error);

/* The block for a burst's pixels, or NULL if other bursts leave it no room. */
void *lk_memory_take(lk_memory *self, const lk_burst_cost *cost);
/* The cost with which a block was taken. */
const lk_burst_cost *lk_memory_cost(lk_memory *self, const void *pixels);
/* For a burst that will not be scored again. */
void lk_memory_end_scoring(lk_memory *self, const void *pixels);
void lk_memory_give_back(lk_memory *self, const void *pixels);

/* How many more bytes of cards there is room for, when all the bursts hold so many. */
size_t lk_memory_cards_allowance(const lk_memory *self, size_t held_bytes);
