/*
 * A scorer that cannot hang its caller. A driver call that never returns cannot be interrupted, so
 * each call runs on the guard's own thread and is left behind when it takes too long. Until it does
 * return, every other call fails at once. One caller at a time.
 */
#pragma once

#include "kernels/metric/scorer.h"

typedef struct lk_timed_scorer lk_timed_scorer;

/* Borrows the back end. With a `timeout_ms` of 0 there is no thread, and no limit. */
lk_timed_scorer *lk_timed_scorer_new(lk_backend *backend, int timeout_ms, lk_error *error);
/* Every job must have ended. One whose call has not returned is not freed. Accepts NULL. */
void lk_timed_scorer_free(lk_timed_scorer *self);

/* As in scorer.h, except that a call which was left behind may still read the frames. */
lk_score_job *lk_timed_scorer_begin(lk_timed_scorer *self, const lk_score_params *score_params,
                                    lk_format format, int count, lk_error *error);
bool lk_timed_scorer_measure(lk_timed_scorer *self, lk_score_job *job, int index, const void *frame,
                             lk_cutout cutout, lk_error *error);
const void *lk_timed_scorer_frame_stats(lk_timed_scorer *self, lk_score_job *job, lk_error *error);
void lk_timed_scorer_end(lk_timed_scorer *self, lk_score_job *job);
void lk_timed_scorer_trim(lk_timed_scorer *self);

/*
 * Pins host memory in place of what it pinned before, until it is freed. No job may be open. After
 * a failure the earlier memory may still be pinned.
 */
bool lk_timed_scorer_pin(lk_timed_scorer *self, void *memory, size_t bytes, lk_error *error);

/* Work on a job's surveys for the caller's thread, while it would otherwise wait for the scores. */
typedef struct lk_meanwhile {
    void (*work)(void *context, const void *frame_stats);
    void *context;
} lk_meanwhile;

/* Likewise. `meanwhile` may be NULL; if this succeeds, it has been done. */
bool lk_timed_scorer_score(lk_timed_scorer *self, lk_score_job *job, int count, const bool *use,
                           const lk_meanwhile *meanwhile, lk_scores *scores, lk_error *error);

/*
 * Whether any guard of this process has a call that has not returned. Freeing what belongs to that
 * driver, and its exit handlers, would then hang as well.
 */
bool lk_timed_scorer_any_stuck(void);
