/*
 * Scores bursts on one back end:
 *
 *     lk_scorer_begin -> lk_score_job_measure, per run -> lk_score_job_score -> lk_score_job_end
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

/* Where a job finds a run of frames. At least one of `host` and `device` is given. */
typedef struct lk_run_location {
    int first, count; /* the frames' indices; `count` is from 1 to LK_RUN_FRAMES */
    /* The first frame, without gaps between its rows; or NULL if the frames are in `device`. */
    const void *host;
    size_t host_stride_bytes;
    /*
     * The first frame on a GPU, which the others follow without a gap. If `host` is given too, the
     * frames are uploaded to here first.
     */
    lk_view device;
    lk_cutout cutouts[LK_RUN_FRAMES];
} lk_run_location;

/* Borrows `backend`. Returns NULL if out of memory. */
lk_scorer *lk_scorer_new(lk_backend *backend);

/* Every job must have ended. Accepts NULL. */
void lk_scorer_free(lk_scorer *self);

/* Frees the memory that is kept from ended jobs, apart from a few plans. */
void lk_scorer_trim(lk_scorer *self);

/* Starts a job of `count` frames. Fails if `params` do not suit `format`, or the back end fails. */
lk_score_job *lk_scorer_begin(lk_scorer *self, const lk_score_params *params, lk_format format,
                              int count, lk_error *error);

/* Queues a run. Its pixels must not change until the job has been scored or ended. */
bool lk_score_job_measure(lk_score_job *self, const lk_run_location *run, lk_error *error);

/*
 * Waits for the queue and returns each frame's statistics (kernels/screen/frame_stats.h), one after
 * another by index. The job's params must have asked for them. They last until the next call.
 */
const void *lk_score_job_frame_stats(lk_score_job *self, lk_error *error);

/* Scores the frames whose `use` is true, as lk_backend_ops.score does. It may be called again. */
bool lk_score_job_score(lk_score_job *self, const bool *use, lk_scores *scores, lk_error *error);

/* Waits until the back end has finished reading the frames, and ends the job. Accepts NULL. */
void lk_score_job_end(lk_score_job *self);
