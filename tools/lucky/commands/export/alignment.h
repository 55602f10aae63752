/*
 * Aligns the images of a movie, such as a day's stacks. The scene evolves, so each image is
 * registered among its neighbours in time. It works on the CPU. One thread at a time may use it.
 */
#pragma once

#include "daemon/device/device.h"
#include "daemon/post/registration.h"
#include "kernels/post/stack/stacker.h"

/* The caller sets the first five members, and zeroes the rest. */
typedef struct lk_movie_aligner {
    lk_shape shape;
    bool bayer;
    int count;
    lk_registration_read *read; /* gives floats */
    void *context;

    int unplaced; /* images that match none of their neighbours, and are not moved against them */
    lk_shift *shifts;
    lk_device device;
    lk_stacker *stacker;
    float *colour; /* one colour of a Bayer image */
} lk_movie_aligner;

/* Reads every image, and finds the shifts. `lk_movie_aligner_close` must follow either way. */
bool lk_movie_aligner_open(lk_movie_aligner *self, lk_error *error);
void lk_movie_aligner_close(lk_movie_aligner *self);

/* Moves the `pixels` of image `number` into place. Those that it does not reach become NaN. */
bool lk_movie_aligner_move(lk_movie_aligner *self, int number, float *pixels, lk_error *error);
