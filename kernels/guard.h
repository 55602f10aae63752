/*
 * A scorer that cannot hang its caller. A driver call that never returns cannot be interrupted, so
 * each call runs on the guard's own thread and is left behind when it takes too long. Until it does
 * return, every other call fails at once. One caller at a time.
 */
#pragma once

#include "kernels/scorer.h"

typedef struct lk_guard lk_guard;

/* Borrows the back end. With a `patience_ms` of 0 there is no thread, and no limit. */
lk_guard *lk_guard_new(lk_backend *backend, int patience_ms, lk_error *error);
/* Every job must have ended. One whose call has not returned is not freed. Accepts NULL. */
void lk_guard_free(lk_guard *self);

/* As in scorer.h, except that a call which was left behind may still read the frames. */
lk_job *lk_guard_begin(lk_guard *self, const lk_recipe *recipe, lk_format format, int count,
                       lk_error *error);
bool lk_guard_measure(lk_guard *self, lk_job *job, int index, const void *frame, lk_cutout cutout,
                      lk_error *error);
const void *lk_guard_surveys(lk_guard *self, lk_job *job, lk_error *error);
void lk_guard_end(lk_guard *self, lk_job *job);
void lk_guard_trim(lk_guard *self);

/*
 * Pins host memory in place of what it pinned before, until it is freed. No job may be open. After
 * a failure the earlier memory may still be pinned.
 */
bool lk_guard_pin(lk_guard *self, void *memory, size_t bytes, lk_error *error);

/* Work on a job's surveys for the caller's thread, while it would otherwise wait for the scores. */
typedef struct lk_meanwhile {
    void (*work)(void *context, const void *surveys);
    void *context;
} lk_meanwhile;

/* Likewise. `meanwhile` may be NULL; if this succeeds, it has been done. */
bool lk_guard_score(lk_guard *self, lk_job *job, int count, const bool *use,
                    const lk_meanwhile *meanwhile, lk_scores *scores, lk_error *error);

/*
 * Whether any guard of this process has a call that has not returned. Freeing what belongs to that
 * driver, and its exit handlers, would then hang as well.
 */
bool lk_guard_any_stuck(void);
