/*
 * The planes, test scenes and comparisons that the post-stages' suites share. A function that fails
 * returns false or NULL and sets `error`.
 */
#pragma once

#include "tests/conformance/alloc.h"
#include "tests/conformance/backends.h"
#include "tests/conformance/suites.h"

static inline size_t area_of(lk_shape shape)
{
    return (size_t)shape.rows * shape.cols;
}

/* Does what lk_mirrored does, since a reference must share no code with the kernels. */
static inline int mirror(int index, int count)
{
    while (index < 0 || index >= count)
        index = index < 0 ? -1 - index : 2 * count - 1 - index;
    return index;
}

/* Returns a normal random number of mean 0 and standard deviation 1, and advances `state`. */
double random_normal(uint64_t *state);

/*
 * Returns a scene of slopes, ripples and edges about 10 high. It is smooth and defined everywhere.
 */
double scene_at(double row, double col);

/* Returns scene_at plus noise of standard deviation 1. The caller frees it. */
float *noisy_scene(lk_shape shape, uint64_t seed);

/* A plane in a back end's memory, aligned only as a float, between guards that hold NaN. */
typedef struct guarded_plane {
    lk_backend *backend;
    size_t count;
    float *plane;
} guarded_plane;

/*
 * Copies `pixels` into a new plane, or NaN if `pixels` is NULL. Close the plane even if this fails.
 */
bool guarded_open(guarded_plane *self, lk_backend *backend, lk_shape shape, const float *pixels,
                  lk_error *error);
/* Copies the plane to `pixels`. It fails if a guard was overwritten. */
bool guarded_read(const guarded_plane *self, float *pixels, lk_error *error);
void guarded_close(guarded_plane *self);

/* A plane for a filter, and what the reference makes of it. */
typedef struct filter_case {
    lk_post_params params;
    lk_shape shape;
    float *noisy;
    double *expected;
} filter_case;

/*
 * Lets a filter learn from `noisy` and run on it, using guarded planes. It does so twice, with
 * another plane in between, and fails unless both results have the same bits.
 */
bool filter_run(lk_backend *backend, lk_stage method, const lk_post_params *params, lk_shape shape,
                const float *noisy, float *clean, lk_error *error);

/*
 * Checks that the same pixels are NaN in both planes, and that no other differs by more than
 * `tolerance` times the largest expected magnitude. Raises `*max_error` to the largest such ratio.
 */
bool planes_agree(const float *got, const double *expected, lk_shape shape, double tolerance,
                  double *max_error, lk_error *error);

bool same_bits(const float *a, const float *b, lk_shape shape);

/*
 * Opens a back end that must give the same bits as `backend`, but has another number of threads or
 * a stream of another priority. The caller closes it.
 */
lk_backend *open_equivalent_backend(const lk_backend *backend, lk_error *error);
