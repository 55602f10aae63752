/*
 * An lk_scorer whose calls have a deadline, so that a GPU that hangs cannot hang its caller. Each
 * call runs on a worker (util/worker.h). After one has timed out, later calls fail at once until
 * that one returns. Until then it may still read the frames that it was given.
 *
 * Unless they are described here, the functions are those of kernels/metric/scorer.h. One thread at
 * a time.
 */
#pragma once

#include "daemon/util/worker.h"
#include "kernels/metric/scorer.h"

typedef struct lk_timed_scorer lk_timed_scorer;

/*
 * Borrows `backend` and `worker`. If `worker` is NULL, the calling thread makes the calls and
 * `timeout_ms` is ignored. Returns NULL if out of memory.
 */
lk_timed_scorer *lk_timed_scorer_new(lk_backend *backend, lk_worker *worker, int timeout_ms);

/* Every job must have ended. While a worker is stuck, it is freed later. Accepts NULL. */
void lk_timed_scorer_free(lk_timed_scorer *self);

lk_score_job *lk_timed_scorer_begin(lk_timed_scorer *self, const lk_score_params *params,
                                    lk_format format, int count, lk_error *error);
bool lk_timed_scorer_measure(lk_timed_scorer *self, lk_score_job *job,
                             const lk_run_location *frames, lk_error *error);
const void *lk_timed_scorer_frame_stats(lk_timed_scorer *self, lk_score_job *job, lk_error *error);
void lk_timed_scorer_end(lk_timed_scorer *self, lk_score_job *job);
void lk_timed_scorer_trim(lk_timed_scorer *self);

/* Takes the statistics of a job's frames, as lk_score_job_frame_stats returns them. */
typedef struct lk_frame_stats_callback {
    void (*function)(void *context, const void *frame_stats);
    void *context;
} lk_frame_stats_callback;

/*
 * Scores the first `count` frames. If `callback` is not NULL, which needs a worker, the calling
 * thread runs it while the worker scores.
 */
bool lk_timed_scorer_score(lk_timed_scorer *self, lk_score_job *job, int count, const bool *use,
                           const lk_frame_stats_callback *callback, lk_scores *scores,
                           lk_error *error);

/*
 * Pins host memory until the scorer is freed, and unpins what an earlier call pinned. No job may be
 * open. After a failure, the earlier memory may still be pinned.
 */
bool lk_timed_scorer_pin(lk_timed_scorer *self, void *memory, size_t bytes, lk_error *error);
