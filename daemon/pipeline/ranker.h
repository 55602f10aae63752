/*
 * Takes bursts from pixels to verdicts: measures each frame as it comes, then screens, scores
 * and selects, each group for itself. None of this can fail. If the back end does, the spare one
 * starts the burst again; a burst that neither can score is left unranked, and says why.
 */
#pragma once

#include "daemon/pipeline/burst.h"
#include "daemon/util/worker.h"

typedef struct lk_ranker lk_ranker;

/* The pointers are borrowed from an lk_device. */
typedef struct lk_ranker_options {
    lk_backend *backend;
    lk_backend *spare; /* the CPU to fail over to, or NULL */
    lk_worker *worker; /* makes the calls to `backend`; if NULL, the caller's thread does */
    int timeout_ms;    /* for one call on `worker` */
    size_t device_pool_bytes; /* with a `worker`, the most GPU memory for keeping frames; or 0 */
} lk_ranker_options;

lk_ranker *lk_ranker_new(const lk_ranker_options *options, lk_error *error);
void lk_ranker_free(lk_ranker *self);

void lk_ranker_begin(lk_ranker *self, lk_burst *burst);
/* For a frame that was just put into the burst. */
void lk_ranker_add_frame(lk_ranker *self, lk_burst *burst, int index);
void lk_ranker_finish(lk_ranker *self, lk_burst *burst);

/* Frees the scoring memory that is kept from earlier bursts. */
void lk_ranker_trim(lk_ranker *self);

/* As lk_timed_scorer_pin, for the first back end. */
bool lk_ranker_pin(lk_ranker *self, void *memory, size_t bytes, lk_error *error);

/* Why the spare back end is standing in, or NULL once the first has scored a burst again. */
const char *lk_ranker_fault(const lk_ranker *self);

/*
 * Scores a burst of uint16 frames that all lie at `pixels`, so that the plans, buffers and kernels
 * that a real one needs are ready before it comes.
 */
bool lk_ranker_warm_up(lk_ranker *self, const lk_channel_params *params, lk_shape shape,
                       const void *pixels, lk_error *error);
