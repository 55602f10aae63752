/*
 * Compares a frame's bright part with its dark one, on the host. Photons make the bright part
 * noisier, but only so much: more than that is scene, even if it is as white as noise.
 */
#pragma once

#include "kernels/post/noise/sample.h"

typedef struct lk_levels {
    lk_frame_part dark, middle, bright;
    lk_scale scale;
    int count_step; /* between the values of a frame of 16-bit counts; 0 for any other frame */
} lk_levels;

/* `whole` is all of a frame. Any of the three parts may be empty. */
lk_levels lk_levels_of(lk_frame_part whole);

/* What a part's finest detail says, in counts. Zeroed if the part has too few windows. */
typedef struct lk_part_noise {
    double level;
    double detail; /* its variance */
    double error;  /* the standard error of its logarithm */
    double noise;  /* what remains of it without the scene that share.h sees */
} lk_part_noise;

lk_part_noise lk_part_noise_of(lk_frame_part part, lk_moved_partner partner, lk_scale scale);

/* Whether a frame of even light has more detail than a sensor's noise could give such counts. */
bool lk_exceeds_counts(const lk_levels *levels, lk_part_noise bright);

/* What makes the detail rise from the dark part to the bright one. */
typedef enum lk_rise { LK_RISE_BY_PHOTONS, LK_RISE_IN_DOUBT, LK_RISE_BY_SCENE } lk_rise;

/* `middle` may be zeroed. */
lk_rise lk_rise_of(lk_part_noise dark, lk_part_noise middle, lk_part_noise bright,
                   bool has_partner);
