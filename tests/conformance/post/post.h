/* The post-stages' suites, and what they share. */
#pragma once

#include "tests/conformance/room.h"
#include "tests/conformance/variants.h"

void noise_trials(bool quick);
void wavelet_trials(bool quick);
void perona_malik_trials(bool quick);
void ksvd_trials(bool quick);
void safeguard_trials(bool quick);
void stack_trials(bool quick);

static inline size_t area_of(lk_shape shape)
{
    return (size_t)shape.rows * shape.cols;
}

/* As lk_mirrored, which a reference must not share with the kernels. */
static inline int mirror(int index, int count)
{
    while (index < 0 || index >= count)
        index = index < 0 ? -1 - index : 2 * count - 1 - index;
    return index;
}

/* Seeded draws, of mean 0 and deviation 1. */
double draw_normal(uint64_t *state);

/* Slopes, ripples and edges about 10 high. Defined everywhere, and smooth from pixel to pixel. */
double scene_at(double row, double col);

/* That scene with noise of deviation 1. Free it. */
float *noisy_scene(lk_shape shape, uint64_t seed);

/* A plane in a back end's memory, aligned only as a float, between guards that hold NaN. */
typedef struct guarded {
    lk_backend *backend;
    size_t count;
    float *plane;
} guarded;

/* With no `pixels`, it is filled with NaN. Close it even if this fails. */
bool guarded_open(guarded *self, lk_backend *backend, lk_shape shape, const float *pixels,
                  lk_error *error);
/* Fails if a guard was written. */
bool guarded_read(const guarded *self, float *pixels, lk_error *error);
void guarded_close(guarded *self);

/* A plane for a filter, and what the reference makes of it. */
typedef struct filter_case {
    lk_post_params params;
    lk_shape shape;
    float *noisy;
    double *expected;
} filter_case;

/*
 * Lets a filter learn from `noisy` and run on it, between guards. It does so twice, with another
 * plane in between, and fails unless the results are the same bits.
 */
bool filter_run(lk_backend *backend, lk_stage method, const lk_post_params *params, lk_shape shape,
                const float *noisy, float *clean, lk_error *error);

/*
 * Whether no pixel is further from the one expected than `tolerance` times the largest expected,
 * and the same ones are NaN.
 */
bool planes_agree(const float *got, const double *expected, lk_shape shape, double tolerance,
                  double *worst, lk_error *error);

bool same_bits(const float *a, const float *b, lk_shape shape);

/*
 * Opens a back end that must give the same bits, with other threads or a stream of other priority.
 */
lk_backend *twin_of(const lk_backend *backend, lk_error *error);
