/*
 * Measures the seeing of raw frames in host memory: it chooses tiles, cuts them out where the scene
 * has moved, calibrates them, and gives them to a seeing meter. Any thread may call it.
 */
#pragma once

#include "kernels/base/calibration.h"
#include "kernels/base/post_ops.h"
#include "kernels/post/seeing/seeing_meter.h"

typedef struct lk_seeing_frame {
    const void *pixels;
    lk_shift shift; /* of its scene, from any origin that the frames share */
} lk_seeing_frame;

typedef struct lk_seeing_frames {
    lk_format format;
    const lk_seeing_frame *at; /* in order of time */
    int count;
    int sharpest;                      /* the place in `at` of the frame that tiles are chosen in */
    lk_rect area;                      /* of that frame, in which they are chosen */
    const lk_calibration *calibration; /* or NULL */
    double saturation;                 /* as in lk_score_params */
    float stray_level;                 /* as in lk_frame_set */
    int max_cutouts; /* Tiles x frames, which bounds the time. At least one tile is measured. */
} lk_seeing_frames;

/* The cutoffs of `optics` and `fit` are in the frames' pixels. Fails only for lack of memory. */
bool lk_measure_seeing(const lk_seeing_frames *frames, lk_optics optics, lk_seeing_fit *fit,
                       lk_error *error);
