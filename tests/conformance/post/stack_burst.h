/* Bursts to stack: a scene at known shifts, and what the air and a camera do to it. */
#pragma once

#include "kernels/post/ops.h"

enum { FRAMES = 4 };

typedef enum look {
    PLAIN,
    SPOT,
    LIMB,
    DISK,
    GRADIENT,
    CLOUD,
    DUST,
    SENSOR,
    STRIPES,
    HOLES,
    PEDESTAL,
    TINY,
    VAST,
    NOISELESS,
    LOOKS
} look;

typedef struct burst {
    const char *name;
    lk_shape shape;
    lk_post_recipe recipe;
    float *frames[FRAMES];
    lk_shift expected[FRAMES];
    double tolerance;
    double *scene; /* if the mean must come close to it */
} burst;

/* The last frame lies `reach` of each side away, and the others within a few pixels. */
burst burst_of(lk_shape shape, look kind, double reach);
void burst_free(burst *self);

/* Makes a frame blank, and so expects no shift of it. */
void burst_fill(burst *self, int frame, float value);
