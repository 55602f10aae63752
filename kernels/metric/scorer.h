/*
 * Scores bursts on one back end:
 *
 *     lk_scorer_begin -> lk_score_job_measure, per frame -> lk_score_job_score -> lk_score_job_end
 *
 * A scorer keeps plans and feature memory from one burst to the next, so that a steady stream plans
 * and allocates nothing on the device. It never holds more features than its jobs needed at one
 * time since it was last trimmed. One thread at a time.
 */
#pragma once

#include "kernels/base/backend.h"

typedef struct lk_scorer lk_scorer;

/* The scoring of one burst. Several jobs may be open at once. */
typedef struct lk_score_job lk_score_job;

/* Where a job finds one frame. At least one of the two is given. */
typedef struct lk_frame_location {
    const void *host; /* without gaps between its rows; or NULL if the frame is in `device` */
    lk_view device;   /* on a GPU; if `host` is given too, the frame is uploaded to here first */
} lk_frame_location;

/* Borrows `backend`. Returns NULL if out of memory. */
lk_scorer *lk_scorer_new(lk_backend *backend);

/* Every job must have ended. Accepts NULL. */
void lk_scorer_free(lk_scorer *self);

/* Frees the memory that is kept from ended jobs, apart from a few plans. */
void lk_scorer_trim(lk_scorer *self);

/* Starts a job of `count` frames. Fails if `params` do not suit `format`, or the back end fails. */
lk_score_job *lk_scorer_begin(lk_scorer *self, const lk_score_params *params, lk_format format,
                              int count, lk_error *error);

/* Queues frame `index`. Its pixels must not change until the job has been scored or ended. */
bool lk_score_job_measure(lk_score_job *self, int index, lk_frame_location frame, lk_cutout cutout,
                          lk_error *error);

/*
 * Waits for the queue and returns each frame's statistics (kernels/screen/frame_stats.h), one after
 * another by index. The job's params must have asked for them. They last until the next call.
 */
const void *lk_score_job_frame_stats(lk_score_job *self, lk_error *error);

/* Scores the frames whose `use` is true, as lk_backend_ops.score does. It may be called again. */
bool lk_score_job_score(lk_score_job *self, const bool *use, lk_scores *scores, lk_error *error);

/* Waits until the back end has finished reading the frames, and ends the job. Accepts NULL. */
void lk_score_job_end(lk_score_job *self);
