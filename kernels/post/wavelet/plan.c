#include "kernels/post/wavelet/plan.h"

#include <stdlib.h>

static lk_bank analysis_bank(const lk_wavelet_basis *basis)
{
    lk_bank bank = {.pairs = basis->length / 2};
    for (int k = 0; k < basis->length; k++)
        for (int pass = 0; pass < 2; pass++)
            bank.taps[k][pass] = basis->analysis[pass][basis->length - 1 - k];
    return bank;
}

static lk_bank synthesis_bank(const lk_wavelet_basis *basis, int first_pixel)
{
    lk_bank bank = {.pairs = basis->length / 2 + first_pixel};
    for (int k = 0; k < 2 * bank.pairs; k++) {
        for (int pixel = 0; pixel < 2; pixel++) {
            const int tap = first_pixel + pixel + basis->length - 2 - k / 2 * 2;
            if (tap >= 0 && tap < basis->length)
                bank.taps[k][pixel] = basis->synthesis[k % 2][tap];
        }
    }
    return bank;
}

/* The noise's covariance along one axis, by distance. It ends within the filter's length. */
typedef struct covariance {
    double at[LK_WAVELET_MAX_TAPS];
} covariance;

static covariance filter_and_halve(const covariance *before, const float *taps, int length)
{
    covariance after = {{0}};
    for (int distance = 0; distance < length; distance++) {
        for (int a = 0; a < length; a++) {
            for (int b = 0; b < length; b++) {
                const int apart = abs(2 * distance + a - b);
                if (apart < length)
                    after.at[distance] += before->at[apart] * taps[a] * taps[b];
            }
        }
    }
    return after;
}

/* Follows white noise down the levels. Only an orthogonal basis keeps its variance at 1. */
static void propagate_noise(lk_wavelet_plan *plan, const lk_wavelet_basis *basis)
{
    covariance low = {{1}};
    for (int level = 0; level < plan->levels; level++) {
        const covariance high = filter_and_halve(&low, basis->analysis[1], basis->length);
        low = filter_and_halve(&low, basis->analysis[0], basis->length);
        const double passed[2] = {low.at[0], high.at[0]};
        for (int band = 0; band < LK_BANDS; band++)
            plan->variance[level][band] = (float)(passed[band / 2] * passed[band % 2]);
    }
}

lk_wavelet_plan lk_wavelet_plan_of(const lk_wavelet_params *params, lk_shape shape)
{
    const lk_wavelet_basis basis = lk_wavelet_basis_of(params->basis);
    /* A hard threshold does not shrink what it keeps, so its default is higher. */
    const double default_k = params->function == LK_HARD ? 3 : 2;
    lk_wavelet_plan plan = {
        .analysis = analysis_bank(&basis),
        .synthesis = {synthesis_bank(&basis, 0), synthesis_bank(&basis, 1)},
        .shape = shape,
        .levels = params->levels,
        .shifts = params->rule == LK_LEVEL ? 1 : params->shifts,
        .rule = params->rule,
        .function = params->function,
        .mu = (float)params->mu,
        .k = (float)(params->k > 0 ? params->k : default_k),
    };
    propagate_noise(&plan, &basis);
    return plan;
}

/* A side shorter than the filter grows instead, so any number of levels is possible. */
static lk_shape band_shape(const lk_wavelet_plan *plan, int shift, int level)
{
    const int overhang = 2 * plan->analysis.pairs - 1;
    lk_shape shape = {plan->shape.rows + shift, plan->shape.cols + shift};
    for (int i = 0; i <= level; i++)
        shape = (lk_shape){(shape.rows + overhang) / 2, (shape.cols + overhang) / 2};
    return shape;
}

static size_t floats_before(const lk_wavelet_plan *plan, int shift, int level)
{
    size_t floats = 0;
    for (int i = 0; i < level; i++) {
        const lk_shape band = band_shape(plan, shift, i);
        floats += (size_t)LK_BANDS * band.rows * band.cols;
    }
    return floats;
}

size_t lk_wavelet_pyramid_floats(const lk_wavelet_plan *plan)
{
    return floats_before(plan, plan->shifts - 1, plan->levels);
}

lk_wavelet_level lk_wavelet_level_of(const lk_wavelet_plan *plan, float *pyramid, int shift,
                                     int level)
{
    float *bands = pyramid + floats_before(plan, shift, level);
    const lk_shape band = band_shape(plan, shift, level);
    if (level == 0)
        return (lk_wavelet_level){NULL, plan->shape, shift, bands, band};
    return (lk_wavelet_level){pyramid + floats_before(plan, shift, level - 1),
                              band_shape(plan, shift, level - 1), 0, bands, band};
}

lk_shape lk_wavelet_largest_band(const lk_wavelet_plan *plan)
{
    const lk_shape first = band_shape(plan, plan->shifts - 1, 0);
    const lk_shape last = band_shape(plan, plan->shifts - 1, plan->levels - 1);
    return (lk_shape){LK_MAX(first.rows, last.rows), LK_MAX(first.cols, last.cols)};
}
