/*
 * Scores bursts on a back end. Plans and feature memory are kept from one burst to the next, so
 * that a steady stream plans and allocates nothing on the device. It never holds more features than
 * its jobs had at one time since it was last trimmed. One thread at a time.
 */
#pragma once

#include "kernels/base/backend.h"

typedef struct lk_scorer lk_scorer;

/* The scoring of one burst. Several may be open at once. */
typedef struct lk_score_job lk_score_job;

/* Borrows the back end, which must outlive it. NULL if out of memory. */
lk_scorer *lk_scorer_new(lk_backend *backend);
/* Every job must have ended. */
void lk_scorer_free(lk_scorer *self);

/* Frees what is kept from ended jobs, apart from a few plans. */
void lk_scorer_trim(lk_scorer *self);

/* Fails if the recipe cannot score such frames, or if the back end fails. */
lk_score_job *lk_scorer_begin(lk_scorer *self, const lk_score_params *params, lk_format format,
                              int count, lk_error *error);

/* Queues one frame. Its pixels must stay as they are until the job is scored or ended. */
bool lk_score_job_measure(lk_score_job *self, int index, const void *frame, lk_cutout cutout,
                          lk_error *error);

/*
 * Waits for the queue and fetches the surveys of a job whose recipe asked for them, one after
 * another by index. They are the scorer's, until the next call.
 */
const void *lk_score_job_frame_stats(lk_score_job *self, lk_error *error);

/* Fills in a score for every index, higher for sharper; see lk_backend_ops.score. */
bool lk_score_job_score(lk_score_job *self, const bool *use, lk_scores *scores, lk_error *error);

/* Waits until the back end has let go of the frames. Accepts NULL. */
void lk_score_job_end(lk_score_job *self);
