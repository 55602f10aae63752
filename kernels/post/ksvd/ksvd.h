/*
 * The parts of K-SVD denoising (Elad and Aharon) that both back ends share.
 * docs/methods/denoisers.md gives the method. Any thread may call these functions.
 *
 * The input is a whitened plane, whose noise has a standard deviation of 1. Each 8 x 8 patch, less
 * its mean, is coded as a weighted sum of a few atoms from a dictionary that was learnt from the
 * plane. What the atoms do not explain, the residual, is taken as noise. An energy is a sum of
 * squares over a patch.
 *
 * The residuals are averaged and subtracted from the plane. That equals averaging the coded
 * patches, but the sums stay near 1 however bright the plane is.
 */
#pragma once

#include <string.h>

#include "kernels/base/image.h"
#include "kernels/base/post_params.h"

LK_BEGIN_C

enum {
    LK_KSVD_SIDE = 8,
    LK_KSVD_PIXELS = LK_KSVD_SIDE * LK_KSVD_SIDE,
    LK_KSVD_MAX_POWER_STEPS = 256, /* The power method takes at most this many steps. */
};

/* The power method stops once a step moves the vector by a smaller squared distance than this. */
#define LK_KSVD_CONVERGED 1e-12F

/* The patches along one axis. They lie `stride` pixels apart, and the last ends with the axis. */
typedef struct lk_ksvd_axis {
    int length, stride, patches; /* `length` is in pixels, and `patches` is their number. */
    /* A patch's pixels lie this many floats from its corner. A short axis is mirrored. */
    int offsets[LK_KSVD_SIDE];
} lk_ksvd_axis;

/* A plane's patches, numbered row by row. */
typedef struct lk_ksvd_grid {
    lk_ksvd_axis down, across;
} lk_ksvd_grid;

/* A selection of `count` patches, spread evenly over the `span` patches from number `first`. */
typedef struct lk_ksvd_series {
    lk_ksvd_grid grid;
    int first, span, count;
} lk_ksvd_series;

/* A patch takes atoms until its residual's energy is at most `bound`, or it has `max_atoms`. */
typedef struct lk_ksvd_stop_rule {
    float bound;
    int max_atoms;
    float max_noise_energy; /* A residual with more energy cannot be all noise. */
} lk_ksvd_stop_rule;

lk_ksvd_grid lk_ksvd_grid_of(lk_shape shape, int stride);
/* Returns up to `rows` whole rows of patches, from `first_row` on. */
lk_ksvd_series lk_ksvd_band(const lk_ksvd_grid *grid, int first_row, int rows);
/* Returns the patches to train on, which are called examples. */
lk_ksvd_series lk_ksvd_examples(const lk_ksvd_params *params, lk_shape shape);
lk_ksvd_stop_rule lk_ksvd_stop_rule_of(const lk_ksvd_params *params);

/* Writes the starting dictionary of `count` cosine atoms. Atom 0 is constant, and never trained. */
void lk_ksvd_cosine_dictionary(int count, float (*atoms)[LK_KSVD_PIXELS]);

/* Returns the first pixel of patch number `patch` along the axis. */
LK_INLINE int lk_ksvd_origin(const lk_ksvd_axis *axis, int patch)
{
    return LK_MIN(patch * axis->stride, LK_MAX(axis->length - LK_KSVD_SIDE, 0));
}

/* Returns the first of the patches that cover `pixel`. There are at most LK_KSVD_SIDE. */
LK_INLINE int lk_ksvd_first_covering(const lk_ksvd_axis *axis, int pixel)
{
    return pixel < LK_KSVD_SIDE ? 0 : (pixel - LK_KSVD_SIDE) / axis->stride + 1;
}

LK_INLINE int lk_ksvd_last_covering(const lk_ksvd_axis *axis, int pixel)
{
    return pixel >= axis->length - LK_KSVD_SIDE ? axis->patches - 1 : pixel / axis->stride;
}

LK_INLINE int lk_ksvd_cover_count(const lk_ksvd_axis *axis, int pixel)
{
    return lk_ksvd_last_covering(axis, pixel) - lk_ksvd_first_covering(axis, pixel) + 1;
}

/* Returns the index in the plane of the top left pixel of the series' patch `i`. */
LK_INLINE int lk_ksvd_corner(const lk_ksvd_series *series, int i)
{
    const lk_ksvd_axis *down = &series->grid.down, *across = &series->grid.across;
    const int step =
        series->span == series->count ? i : (int)((int64_t)i * series->span / series->count);
    const int number = series->first + step;
    return lk_ksvd_origin(down, number / across->patches) * across->length +
           lk_ksvd_origin(across, number % across->patches);
}

/* Returns whether a patch's noise is lost in rounding. Such a patch is treated as all zeros. */
LK_INLINE bool lk_ksvd_energy_is_too_large(float energy)
{
    const float max_energy = 0x1p50F; /* At about its root, floats lie as far apart as the noise. */
    return !(energy < max_energy);
}

/*
 * Returns whether an atom adds a direction. `pivot` is its squared distance from the span of the
 * atoms that the patch already has.
 */
LK_INLINE bool lk_ksvd_is_independent(float pivot)
{
    const float min_pivot = 1e-4F; /* Rounding alone can give 1e-6. */
    return pivot > min_pivot;
}

/*
 * Returns whether `energy` must be measured again from the pixels. Batch-OMP tracks the residual's
 * energy by subtraction, which at a limb would cancel all of a float's digits.
 */
LK_INLINE bool lk_ksvd_energy_is_imprecise(float energy, float last_measured)
{
    const float min_share = 0x1p-10F; /* Ten bits may be lost. */
    return energy < last_measured * min_share;
}

/* Returns an integer that sorts as the magnitude of `value` does. */
LK_INLINE int32_t lk_ksvd_magnitude(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & INT32_MAX;
}

/*
 * Returns the key by which examples are chosen to replace unused atoms. The largest key has the
 * largest residual `energy`, and among equals the lowest index.
 */
LK_INLINE uint64_t lk_ksvd_sort_key(float energy, int example)
{
    return (uint64_t)lk_ksvd_magnitude(energy) << 32 | ~(uint32_t)example;
}

LK_INLINE int lk_ksvd_example_of_key(uint64_t key)
{
    return (int)~(uint32_t)key;
}

/*
 * Returns the share of a residual, from 0 to 1, to remove as noise. At a limb or a hot pixel a
 * patch can reach `max_atoms` long before `bound`, and its residual is then mostly signal.
 */
LK_INLINE float lk_ksvd_noise_share(const lk_ksvd_stop_rule *stop, float energy)
{
    return energy > stop->max_noise_energy ? stop->max_noise_energy / energy : 1;
}

/* Returns a denoised pixel, given the sum of the residuals of the `cover` patches over it. */
LK_INLINE float lk_ksvd_blend(float noisy, float residuals, int cover)
{
    const float noisy_weight = 1.2F; /* This is Elad and Aharon's 30 / sigma, at a sigma of 25. */
    return noisy - residuals / (noisy_weight + (float)cover);
}

LK_END_C
