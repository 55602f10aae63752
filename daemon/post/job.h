/*
 * A job takes one stored burst through one post-stage. It takes the frames one at a time,
 * group after group, and in each group the best frame first. It makes only the products that are
 * missing, so a job that was cut short is simply run again. It skips a frame whose file is gone or
 * damaged.
 *
 *     backlog -> post scheduler -> stage queue -> job -> stage -> products
 *
 * One thread at a time may use a job, and that thread must not have a low priority.
 */
#pragma once

#include "daemon/post/stage.h"

typedef struct lk_post_job lk_post_job;

/* Fails with NULL only for lack of memory. */
lk_post_job *lk_post_job_open(const lk_post_request *request, lk_error *error);
/* Accepts NULL. */
void lk_post_job_close(lk_post_job *self);

/*
 * Does about one frame's work on a job that is not done. If the GPU fails, the current group starts
 * again on the CPU, and the step counts as a success. After a failure the job can only be closed.
 */
bool lk_post_job_step(lk_post_job *self, lk_error *error);
bool lk_post_job_is_done(const lk_post_job *self);

/* What the job has made so far. The result lives as long as the job. */
const lk_post_result *lk_post_job_result(const lk_post_job *self);

/* Runs `stage` on a made-up frame, so that its memory and kernels are ready for the first burst. */
bool lk_post_warm_up(lk_engine *engine, lk_stage stage, const lk_post_params *params,
                     lk_shape shape, lk_error *error);
