/*
 * Aligns the images of a movie, such as a day's stacks, on the CPU. A Bayer image is tracked by one
 * colour, and each colour is moved by itself. Only the main thread uses this.
 */
#pragma once

#include "daemon/device/device.h"
#include "kernels/post/stack/stacker.h"

/* The caller sets the first five members, and zeroes the rest. */
typedef struct lk_movie_aligner {
    lk_shape shape;
    bool bayer;
    int count;
    bool (*read)(void *context, int number, float *pixels, lk_error *error);
    void *context;

    int unmatched;    /* images that match none before them, and get the previous one's shift */
    lk_shift *shifts; /* in pixels, or in the cells of a Bayer image */
    lk_device device;
    lk_stacker *stacker;
    float *colour; /* one colour of a Bayer image */
} lk_movie_aligner;

/* Reads every image, and finds the shifts. `lk_movie_aligner_close` must follow either way. */
bool lk_movie_aligner_open(lk_movie_aligner *self, lk_error *error);
void lk_movie_aligner_close(lk_movie_aligner *self);

/* Moves the `pixels` of image `number` into place. Those that it does not reach become NaN. */
bool lk_movie_aligner_move(lk_movie_aligner *self, int number, float *pixels, lk_error *error);
