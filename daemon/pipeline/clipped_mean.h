/*
 * Averages darks or flats pixel by pixel, without the values that are far from a pixel's median,
 * such as cosmic rays. The median and the noise come from a few frames. Then every frame is read
 * once, so the memory does not depend on their number: it is about 32 bytes a pixel. Where nothing
 * is left out, the result is the plain mean. Any thread may call this.
 */
#pragma once

#include "daemon/pipeline/outlier_frames.h"

typedef struct lk_clipped_mean_input {
    lk_kind kind;
    lk_shape shape;
    double saturation;
    int count;
    lk_frame_profile *const *frames; /* as `lk_find_outlier_frames` has judged them; all are used */
    /* Reads the frame of `frames[number]`. */
    bool (*read)(void *context, int number, float *pixels, lk_error *error);
    void *context;
} lk_clipped_mean_input;

/* The caller frees both planes, after a failure too. */
typedef struct lk_clipped_mean {
    float *pixels;       /* NaN where no frame has a value, or where a flat is mostly saturated */
    bool *is_unreliable; /* where a dark is saturated, or far noisier than its surroundings */
    double noise;        /* the standard deviation of a typical pixel from frame to frame */
} lk_clipped_mean;

bool lk_clipped_mean_compute(lk_clipped_mean *self, const lk_clipped_mean_input *input,
                             lk_error *error);
