#include "kernels/post/ksvd/ksvd.h"

static lk_ksvd_axis axis_of(int length, int stride, int pitch)
{
    const int last_origin = LK_MAX(length - LK_KSVD_SIDE, 0);
    lk_ksvd_axis axis = {length, stride, LK_CEIL_DIV(last_origin, stride) + 1, {0}};
    for (int i = 0; i < LK_KSVD_SIDE; i++)
        axis.offsets[i] = pitch * lk_mirrored(i, length);
    return axis;
}

lk_ksvd_grid lk_ksvd_grid_of(lk_shape shape, int stride)
{
    return (lk_ksvd_grid){axis_of(shape.rows, stride, shape.cols), axis_of(shape.cols, stride, 1)};
}

lk_ksvd_series lk_ksvd_band(const lk_ksvd_grid *grid, int first_row, int rows)
{
    const int count = LK_MIN(rows, grid->down.patches - first_row) * grid->across.patches;
    return (lk_ksvd_series){*grid, first_row * grid->across.patches, count, count};
}

lk_ksvd_series lk_ksvd_examples(const lk_ksvd_params *params, lk_shape shape)
{
    const lk_ksvd_grid grid = lk_ksvd_grid_of(shape, 1);
    const int all = grid.down.patches * grid.across.patches;
    return (lk_ksvd_series){grid, 0, all, LK_MIN(all, params->patches)};
}

lk_ksvd_stop_rule lk_ksvd_stop_rule_of(const lk_ksvd_params *params)
{
    if (params->sparsity)
        return (lk_ksvd_stop_rule){0, params->sparsity, INFINITY};
    const float bound = (float)(LK_KSVD_PIXELS * params->c * params->c);
    return (lk_ksvd_stop_rule){bound, LK_KSVD_MAX_SPARSITY, fmaxf(bound, LK_KSVD_PIXELS)};
}

/* Makes cosine number `k` of `count`, with unit length. All but the first have a mean of 0. */
static void make_wave(int k, int count, double wave[LK_KSVD_SIDE])
{
    double sum = 0, energy = 0;
    for (int i = 0; i < LK_KSVD_SIDE; i++)
        sum += wave[i] = cos(M_PI * i * k / count);
    for (int i = 0; i < LK_KSVD_SIDE; i++) {
        wave[i] -= k ? sum / LK_KSVD_SIDE : 0;
        energy += wave[i] * wave[i];
    }
    for (int i = 0; i < LK_KSVD_SIDE; i++)
        wave[i] /= sqrt(energy);
}

/* Each vertical wave gets an even share of the atoms, and the smoothest get the remainder. */
void lk_ksvd_cosine_dictionary(int count, float (*atoms)[LK_KSVD_PIXELS])
{
    const int waves_down = (int)sqrt(count);
    for (int a = 0; a < waves_down; a++) {
        const int waves_across = count / waves_down + (a < count % waves_down);
        double down[LK_KSVD_SIDE], across[LK_KSVD_SIDE];
        make_wave(a, waves_down, down);
        for (int b = 0; b < waves_across; b++, atoms++) {
            make_wave(b, waves_across, across);
            for (int i = 0; i < LK_KSVD_PIXELS; i++)
                (*atoms)[i] = (float)(down[i / LK_KSVD_SIDE] * across[i % LK_KSVD_SIDE]);
        }
    }
}
