/*
 * Checks whether photon noise can explain the fine detail in a frame's bright part. It splits the
 * frame by brightness and compares the noise of the parts. Photon noise makes the bright part
 * noisier, but only within limits: any more detail is scene, even if it is as white as noise.
 * window.h defines windows, details and the partner. Frames are in host memory, and any thread may
 * call these functions.
 */
#pragma once

#include "kernels/post/noise/window_sample.h"

typedef struct lk_brightness_split {
    lk_frame_part dark, middle, bright;
    lk_scale scale;
    /* This is the step between the values of a frame of 16-bit counts, or 0 for any other frame. */
    int count_step;
} lk_brightness_split;

/* Splits `whole`, which covers a whole frame. Any of the three parts may be empty. */
lk_brightness_split lk_brightness_split_of(lk_frame_part whole);

/* The noise of one part, in counts. It is zeroed if the part has too few windows. */
typedef struct lk_part_noise {
    double level;  /* This is the mean brightness. */
    double detail; /* This is the variance of the finest detail. */
    double error;  /* This is the standard error of the logarithm of `detail`. */
    double noise;  /* This is `detail` without the scene that lk_noise_fraction finds. */
} lk_part_noise;

lk_part_noise lk_part_noise_of(lk_frame_part part, lk_moved_partner partner, lk_scale scale);

/* Returns whether an evenly lit frame of counts has more detail than any sensor's noise gives. */
bool lk_exceeds_sensor_noise(const lk_brightness_split *parts, lk_part_noise bright);

/* Why the bright part has more fine detail than the dark part. */
typedef enum lk_rise_cause {
    LK_RISE_BY_PHOTONS,
    LK_RISE_AMBIGUOUS,
    LK_RISE_BY_SCENE
} lk_rise_cause;

/* `middle` may be zeroed. `has_partner` says whether the parts were measured with a partner. */
lk_rise_cause lk_rise_cause_of(lk_part_noise dark, lk_part_noise middle, lk_part_noise bright,
                               bool has_partner);
