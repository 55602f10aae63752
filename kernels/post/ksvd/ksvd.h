/*
 * K-SVD denoising, as both back ends see it. Each patch, less its mean, is written as a few atoms
 * of a dictionary that was learnt from the plane. What the atoms leave, the residual, is noise.
 *
 * The residuals are averaged and taken from the plane. That equals averaging the coded patches,
 * but its sums stay near 1 however bright the plane is.
 */
#pragma once

#include <string.h>

#include "kernels/base/image.h"
#include "kernels/base/post_params.h"

LK_BEGIN_C

enum {
    LK_KSVD_SIDE = 8,
    LK_KSVD_PIXELS = LK_KSVD_SIDE * LK_KSVD_SIDE,
    LK_KSVD_POWER_STEPS = 256, /* at most, toward an eigenvector */
};

/* An eigenvector is found once a step moves it by a squared distance of less than this. */
#define LK_KSVD_SETTLED 1e-12F

/* Patches lie `stride` apart along an axis, and the last one ends where the axis does. */
typedef struct lk_ksvd_axis {
    int length, stride, patches;
    int reach[LK_KSVD_SIDE]; /* floats from a patch's corner; a short axis is mirrored out */
} lk_ksvd_axis;

/* A plane's patches, numbered row by row. */
typedef struct lk_ksvd_grid {
    lk_ksvd_axis down, across;
} lk_ksvd_grid;

/* `count` patches, spread evenly over the `span` that begin at number `first`. */
typedef struct lk_ksvd_series {
    lk_ksvd_grid grid;
    int first, span, count;
} lk_ksvd_series;

/* A patch takes atoms while its residual's energy is above `bound` and it has under `most`. */
typedef struct lk_ksvd_goal {
    float bound;
    int most;
    float credible; /* the most energy that a residual can have and be all noise */
} lk_ksvd_goal;

lk_ksvd_grid lk_ksvd_grid_of(lk_shape shape, int stride);
/* Up to `rows` whole rows of patches. */
lk_ksvd_series lk_ksvd_band(const lk_ksvd_grid *grid, int first_row, int rows);
/* The patches to train on. */
lk_ksvd_series lk_ksvd_examples(const lk_ksvd_params *params, lk_shape shape);
lk_ksvd_goal lk_ksvd_goal_of(const lk_ksvd_params *params);

/* Writes `count` cosine atoms, which span every patch. Atom 0 is constant, and is never trained. */
void lk_ksvd_start(int count, float (*atoms)[LK_KSVD_PIXELS]);

LK_INLINE int lk_ksvd_origin(const lk_ksvd_axis *axis, int patch)
{
    return LK_MIN(patch * axis->stride, LK_MAX(axis->length - LK_KSVD_SIDE, 0));
}

/* The first and the last of the patches, never more than LK_KSVD_SIDE, that cover a place. */
LK_INLINE int lk_ksvd_first_over(const lk_ksvd_axis *axis, int place)
{
    return place < LK_KSVD_SIDE ? 0 : (place - LK_KSVD_SIDE) / axis->stride + 1;
}

LK_INLINE int lk_ksvd_last_over(const lk_ksvd_axis *axis, int place)
{
    return place >= axis->length - LK_KSVD_SIDE ? axis->patches - 1 : place / axis->stride;
}

LK_INLINE int lk_ksvd_cover(const lk_ksvd_axis *axis, int place)
{
    return lk_ksvd_last_over(axis, place) - lk_ksvd_first_over(axis, place) + 1;
}

/* Where in the plane patch `i` of a series begins. */
LK_INLINE int lk_ksvd_corner(const lk_ksvd_series *series, int i)
{
    const lk_ksvd_axis *down = &series->grid.down, *across = &series->grid.across;
    const int step =
        series->span == series->count ? i : (int)((int64_t)i * series->span / series->count);
    const int number = series->first + step;
    return lk_ksvd_origin(down, number / across->patches) * across->length +
           lk_ksvd_origin(across, number % across->patches);
}

/* Whether a patch is so steep that its noise is lost in rounding. It then counts as all zeros. */
LK_INLINE bool lk_ksvd_is_wild(float energy)
{
    return !(energy < 0x1p50F);
}

/*
 * Whether an atom adds a direction, given its squared distance from the span of those held.
 * Rounding alone can make that 1e-6.
 */
LK_INLINE bool lk_ksvd_is_new(float pivot)
{
    return pivot > 1e-4F;
}

/*
 * Batch-OMP follows the residual's energy by subtraction, which at a limb would cancel all of a
 * float's digits. So the energy is measured anew from the pixels whenever ten bits have gone.
 */
LK_INLINE bool lk_ksvd_is_worn(float energy, float last_measured)
{
    return energy < last_measured * 0x1p-10F;
}

/* Orders as the magnitudes of floats do. */
LK_INLINE int32_t lk_ksvd_magnitude(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & INT32_MAX;
}

/* An example's claim to replace an unused atom: by its residual, then by the lower index. */
LK_INLINE uint64_t lk_ksvd_claim(float energy, int example)
{
    return (uint64_t)lk_ksvd_magnitude(energy) << 32 | ~(uint32_t)example;
}

LK_INLINE int lk_ksvd_claimant(uint64_t claim)
{
    return (int)~(uint32_t)claim;
}

/*
 * The share of a residual to take for noise. At a limb or a hot pixel the atoms can run out long
 * before the bound, and what they leave is then mostly signal.
 */
LK_INLINE float lk_ksvd_noise_share(const lk_ksvd_goal *goal, float energy)
{
    return energy > goal->credible ? goal->credible / energy : 1;
}

/* A clean pixel, from the sum of the residuals of the patches that cover it. */
LK_INLINE float lk_ksvd_blend(float noisy, float residuals, int cover)
{
    const float noisy_weight = 1.2F; /* Elad and Aharon's 30 / sigma, at a sigma of 25 */
    return noisy - residuals / (noisy_weight + (float)cover);
}

LK_END_C
