/*
 * Stacks or reconstructs a ranked burst that is whole in memory and in no archive, for
 * `lucky reconstruct` and the Python package. The work is done on the calling thread.
 */
#pragma once

#include "daemon/post/job.h"

typedef struct lk_combine_options {
    lk_stage stage; /* one for which `lk_stage_combines_frames` is true */
    const lk_channel_settings *settings;
    bool has_gpu;
    /* Is called before each step, with a result that lasts for the whole job. A failure ends it. */
    bool (*before_step)(void *context, const lk_post_result *result, lk_error *error);
    /* Takes the product of `group`, which is LK_NO_GROUP if the burst has only one. */
    bool (*save)(void *context, const lk_product *product, int group, lk_error *error);
    void *context;
} lk_combine_options;

/* Fails if the burst cannot go through `stage`, and warns of the frames that it would leave out. */
bool lk_combine_check(const lk_manifest *manifest, const lk_burst *burst, lk_stage stage,
                      lk_error *error);

/* Puts the seeing in `manifest`, and runs the stage, which may overwrite the burst's pixels. */
bool lk_combine(lk_manifest *manifest, lk_burst *burst, const lk_combine_options *options,
                lk_error *error);
