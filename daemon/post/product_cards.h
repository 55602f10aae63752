/*
 * Builds the FITS header of a post-stage's product; docs/reference/files.md lists the keywords.
 * Cards are JSON objects, as in formats/fits/cards.h. Any thread may call these functions.
 */
#pragma once

#include "daemon/archive/manifest.h"
#include "kernels/base/post_ops.h"

/* The keyword for the digest of a product's source frame, or of its reference frame. */
#define LK_RAW_DIGEST "RAWHASH"
/* The keyword for the index of the reference frame of a stack or a reconstruction. */
#define LK_STACK_REFERENCE "STKREF"

/*
 * Returns new cards for a product of `stage`, or NULL if out of memory. They are the `source`
 * frame's cards without its pixel statistics, the stage's settings, and a SOLARNET processing step
 * called `step`. The array `warnings` is told of any card that had to be changed or left out.
 */
json_t *lk_product_cards(const json_t *source, lk_stage stage, const char *step,
                         const lk_post_params *params, json_t *warnings);

/* Returns `lk_product_cards` for a denoiser, with the noise settings, and `noise` unless NULL. */
json_t *lk_denoised_cards(const json_t *source, lk_stage stage, const lk_post_params *params,
                          const lk_noise *noise, json_t *warnings);

/*
 * Names the burst and the `frame` that a product was made from, and gives their seeing. With
 * `combines_frames`, `frame` is the reference, and its own score and rank are left out. Accepts
 * NULL for `cards`.
 */
void lk_product_cards_add_source(json_t *cards, const lk_manifest *manifest,
                                 const lk_manifest_frame *frame, bool combines_frames);

/* Adds what is known of the telescope that a reconstruction assumed. Accepts NULL for `cards`. */
void lk_product_cards_add_telescope(json_t *cards, lk_telescope telescope);

/* Checks that a reconstruction with these cards was made for the settings `given`. */
bool lk_product_check_telescope(const json_t *cards, lk_telescope given, lk_error *error);

/* Checks that a product with these cards was made with `params`. The error names a difference. */
bool lk_product_check_settings(const json_t *cards, lk_stage stage, const lk_post_params *params,
                               lk_error *error);
