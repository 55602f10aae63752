/*
 * Ranks bursts: takes them from pixels to verdicts.
 *
 *     lk_ranker_begin -> lk_ranker_add_frame, which measures, per frame -> lk_ranker_finish
 *
 * lk_ranker_finish screens the frames, scores them, measures them again if tracking asks for it,
 * and selects. None of the three can fail. If the GPU does, the burst starts again on the CPU
 * (device/failover.h). A burst that cannot be scored there either is left unranked, with its
 * `error` set. Several bursts may be open at once. One thread at a time.
 */
#pragma once

#include "daemon/pipeline/burst.h"
#include "daemon/util/worker.h"

typedef struct lk_ranker lk_ranker;

/* The pointers are borrowed, usually from an lk_device. */
typedef struct lk_ranker_options {
    lk_backend *backend;
    lk_backend *fallback;     /* the CPU to fail over to, or NULL */
    lk_worker *worker;        /* makes the calls to `backend`; if NULL, the caller's thread does */
    int timeout_ms;           /* for one call on `worker` */
    size_t device_pool_bytes; /* with a `worker`, the most GPU memory for keeping frames; or 0 */
    lk_calibration_chooser chooser; /* may be zeroed; a burst then keeps the calibration it has */
} lk_ranker_options;

lk_ranker *lk_ranker_new(const lk_ranker_options *options, lk_error *error);
/* Every burst must have been finished. Accepts NULL. */
void lk_ranker_free(lk_ranker *self);

void lk_ranker_begin(lk_ranker *self, lk_burst *burst);
/*
 * Call it just after lk_burst_put. It only queues the measurement, and holds small frames back in
 * the burst's `pending` run until that is full.
 */
void lk_ranker_add_frame(lk_ranker *self, lk_burst *burst, int index);
/* Queues the `pending` run as it stands. It changes no result, but shortens lk_ranker_finish. */
void lk_ranker_flush(lk_ranker *self, lk_burst *burst);
void lk_ranker_finish(lk_ranker *self, lk_burst *burst);

/* Frees the scoring memory that is kept from earlier bursts. */
void lk_ranker_trim(lk_ranker *self);

/* Pins host memory for `backend`, as lk_timed_scorer_pin does. */
bool lk_ranker_pin(lk_ranker *self, void *memory, size_t bytes, lk_error *error);

/* Returns the GPU's latest failure, or NULL if it has ranked a burst since then. */
const char *lk_ranker_gpu_error(const lk_ranker *self);

/*
 * Makes the plans and buffers for bursts of `shape`, by scoring the one uint16 frame at `pixels`.
 * Unlike ranking, it fails if `backend` does.
 */
bool lk_ranker_warm_up(lk_ranker *self, const lk_channel_params *params, lk_shape shape,
                       const void *pixels, lk_error *error);
