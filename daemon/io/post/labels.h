/* The header of a stored burst's product; docs/files.md lists the keywords. */
#pragma once

#include <jansson.h>

#include "daemon/io/fits/solarnet.h"
#include "kernels/post/ops.h"

/* Of the frame that was denoised, or that is the stack's reference. All borrowed. */
typedef struct lk_labels {
    const json_t *cards; /* of its file */
    const json_t *manifest, *entry;
    const lk_post_recipe *recipe;
    json_t *warnings; /* an array, to add to */
} lk_labels;

/* Both give new cards, or NULL if out of memory. */
json_t *lk_labels_denoised(const lk_labels *self, lk_stage stage, const lk_noise *noise);
/* The rules have a calibration if one was applied. */
json_t *lk_labels_stack(const lk_labels *self, const lk_exposures *exposures,
                        const lk_rules *rules);
