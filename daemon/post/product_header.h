/* The header of a stored burst's product; docs/files.md lists the keywords. */
#pragma once

#include <jansson.h>

#include "daemon/formats/fits/solarnet.h"
#include "daemon/pipeline/frame.h"
#include "kernels/base/post_ops.h"

/* Of the frame that was denoised, or that is the stack's reference. All borrowed. */
typedef struct lk_product_header {
    const json_t *cards; /* of its file */
    const json_t *manifest, *entry;
    const lk_post_params *post_params;
    json_t *warnings; /* an array, to add to */
} lk_product_header;

/* Both give new cards, or NULL if out of memory. */
json_t *lk_product_header_denoised(const lk_product_header *self, lk_stage stage,
                                   const lk_noise *noise);
/* The rules have a calibration if one was applied. */
json_t *lk_product_header_stack(const lk_product_header *self, const lk_exposures *exposures,
                                const lk_channel_params *params);
