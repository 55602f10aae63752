/* What a post-stage's product says about itself. */
#pragma once

#include <jansson.h>

#include "kernels/base/post_ops.h"

/* Whether a product with these cards was made with the stage's settings, or else with which. */
bool lk_product_check_settings(const json_t *cards, lk_stage stage,
                               const lk_post_params *post_params, lk_error *error);

/*
 * The source's cards, cleaned as lk_cards_clean does and less those that only its own pixels bear
 * out, with the stage and its parameters. `noise` may be NULL. Gives NULL if out of memory.
 */
json_t *lk_product_cards(const json_t *source_cards, lk_stage stage,
                         const lk_post_params *post_params, const lk_noise *noise,
                         json_t *warnings);
