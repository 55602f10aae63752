/*
 * One post-stage's pass over the good frames of one stored burst, a frame at a time: group
 * after group, and in each the best first. It makes only the products that are missing, so a pass
 * that was cut short is simply made again. A frame that is gone or damaged is skipped. One thread
 * at a time.
 */
#pragma once

#include "daemon/archive/store.h"
#include "daemon/post/devices.h"

typedef struct lk_post_job lk_post_job;

/* What is copied or held, but for the first two, which are borrowed. */
typedef struct lk_post_job_options {
    lk_post_devices *devices;
    const lk_layout *layout; /* from lk_products_open */
    lk_stage stage;
    const lk_post_params *post_params;
    const lk_channel_params *params; /* for the stack's calibration */
    lk_address address;
    json_t *manifest; /* or the `stored` event */

    /* Asked before each write, which it may delay or refuse. */
    bool (*may_write)(void *context, lk_stage stage, int64_t bytes, lk_error *error);
    void *context;
} lk_post_job_options;

lk_post_job *lk_post_job_open(const lk_post_job_options *order, lk_error *error);
/* Accepts NULL. */
void lk_post_job_close(lk_post_job *self);

/*
 * Does the next frame, and after a group's last its stack. Before a stack's first frame, some
 * calls only prepare it, and count as no step. After a failure it can only close.
 */
bool lk_post_job_step(lk_post_job *self, lk_error *error);

typedef struct lk_post_job_progress {
    int steps, steps_done;
    int computed; /* frames that went through the stage */
    int written;  /* products */
    int64_t product_bytes;
} lk_post_job_progress;

lk_post_job_progress lk_post_job_get_progress(const lk_post_job *self);

/* Once every step is done, its `processed` event. NULL if out of memory. */
json_t *lk_post_job_event(const lk_post_job *self);
