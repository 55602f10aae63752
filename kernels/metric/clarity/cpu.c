/* The measuring of a frame. A tile stays in the cache from its pixels to its bins. */
#include "kernels/metric/clarity/cpu.h"

#include <stdlib.h>

#include "kernels/metric/clarity/tile.h"

/* Integers are quicker, and as exact: a tile has too few pixels to overflow one. */
LK_INLINE lk_clarity_sums sum_narrow(lk_pixel_type type, lk_view area, lk_rect tile)
{
    int values = 0, magnitudes = 0;
    for (int y = tile.row; y < tile.row + tile.rows; y++) {
        const void *row = lk_view_row(area, y);
        for (int x = tile.col; x < tile.col + tile.cols; x++) {
            values += lk_pixel_narrow(row, x, type);
            magnitudes += abs(lk_pixel_narrow(row, x, type));
        }
    }
    return (lk_clarity_sums){values, magnitudes, tile.rows * tile.cols};
}

LK_INLINE lk_clarity_sums sum_any(lk_pixel_type type, bool corrected, lk_correction correction,
                                  lk_view area, lk_rect tile)
{
    double values = 0, magnitudes = 0, pixels = 0;
    for (int y = tile.row; y < tile.row + tile.rows; y++) {
        const void *row = lk_view_row(area, y);
#pragma omp simd reduction(+ : values, magnitudes, pixels)
        for (int x = tile.col; x < tile.col + tile.cols; x++) {
            const double value =
                lk_clarity_pixel(&correction, corrected, lk_pixel(row, x, type), y, x);
            const bool present = lk_pixel_is_present(value, corrected ? LK_FLOAT32 : type);
            values += present ? value : 0;
            magnitudes += present ? fabs(value) : 0;
            pixels += present ? 1.0 : 0;
        }
    }
    return (lk_clarity_sums){values, magnitudes, pixels};
}

/* Fills the inside of `bordered`, and gives the level. Tells whether no pixel there is missing. */
LK_INLINE double load_as(lk_pixel_type type, bool corrected, lk_correction correction, lk_view area,
                         lk_rect tile, float *restrict bordered, bool *whole)
{
    const lk_clarity_sums sums = lk_pixel_is_narrow(type) && !corrected
                                     ? sum_narrow(type, area, tile)
                                     : sum_any(type, corrected, correction, area, tile);
    const double level = lk_clarity_level(sums);
    const double mean = sums.values / sums.pixels, per_level = 1 / level;
    *whole = level > 0 && sums.pixels == tile.rows * tile.cols;

    for (int y = tile.row; y < tile.row + tile.rows; y++) {
        const void *row = lk_view_row(area, y);
        float *out = &bordered[(y - tile.row + 1) * (tile.cols + 2) + 1];
#pragma omp simd
        for (int x = tile.col; x < tile.col + tile.cols; x++)
            out[x - tile.col] = lk_clarity_contrast(
                lk_clarity_pixel(&correction, corrected, lk_pixel(row, x, type), y, x), mean,
                per_level);
    }
    return level;
}

LK_INLINE double load(const lk_plan *plan, lk_view area, lk_rect tile, float *bordered, bool *whole)
{
    const lk_correction correction = plan->correction;
    return lk_correction_is_needed(&correction)
               ? LK_CALL_TYPED(load_as, area.type, true, correction, area, tile, bordered, whole)
               : LK_CALL_TYPED(load_as, area.type, false, correction, area, tile, bordered, whole);
}

/* The two greatest of some values, or the two least. */
typedef struct podium {
    float first, second;
} podium;

LK_INLINE podium top_of_both(podium a, podium b)
{
    const float beaten = LK_MIN(a.first, b.first), next = LK_MAX(a.second, b.second);
    return (podium){LK_MAX(a.first, b.first), LK_MAX(beaten, next)};
}

LK_INLINE podium bottom_of_both(podium a, podium b)
{
    const float beaten = LK_MAX(a.first, b.first), next = LK_MIN(a.second, b.second);
    return (podium){LK_MIN(a.first, b.first), LK_MIN(beaten, next)};
}

/* lk_clarity_mend in a third of the steps, for a pixel that is present, as all eight around are. */
LK_INLINE float mend_surrounded(const float *at, int pitch)
{
    const int across[] = {1, pitch - 1, pitch, pitch + 1};
    podium highs[4], lows[4];
    LK_UNROLL
    for (int i = 0; i < 4; i++) {
        const float a = at[across[i]], b = at[-across[i]];
        highs[i] = (podium){LK_MAX(a, b), LK_MIN(a, b)};
        lows[i] = (podium){LK_MIN(a, b), LK_MAX(a, b)};
    }
    const float high =
        top_of_both(top_of_both(highs[0], highs[1]), top_of_both(highs[2], highs[3])).second;
    const float low =
        bottom_of_both(bottom_of_both(lows[0], lows[1]), bottom_of_both(lows[2], lows[3])).second;
    return lk_clarity_restrain(*at, low, high);
}

LK_INLINE void mend_row(bool surrounded, const float *from, int side, float *restrict to)
{
#pragma omp simd
    for (int x = 0; x < side; x++)
        to[x] =
            surrounded ? mend_surrounded(from + x, side + 2) : lk_clarity_mend(from + x, side + 2);
}

/*
 * The tile is `whole` if no pixel is missing. The `next` is fetched meanwhile, since its rows lie
 * too far apart for the processor to see them coming.
 */
LK_INLINE void mend(int side, bool whole, const float *restrict bordered, float *restrict image,
                    lk_view next)
{
    const int pitch = side + 2;
    const float *first = &bordered[pitch + 1];
    const size_t row_bytes = side * lk_pixel_bytes(next.type);
    for (int y = 0; y < side; y++) {
        for (size_t at = 0; at <= row_bytes; at += 64)
            __builtin_prefetch((const char *)lk_view_row(next, y) + at, 0, 2);
        if (whole && y > 0 && y < side - 1) /* its two ends are done again below */
            mend_row(true, &first[y * pitch], side, &image[y * side]);
        else
            mend_row(false, &first[y * pitch], side, &image[y * side]);
    }
    for (int x = 0; whole && x < side; x += side - 1) {
#pragma omp simd
        for (int y = 0; y < side; y++)
            image[y * side + x] = lk_clarity_mend(&first[y * pitch + x], pitch);
    }
}

/* The means of rows and columns are weighted by the window, as the transform will see them. */
LK_INLINE void flatten(const lk_clarity_layout *layout, float *restrict image)
{
    const int side = layout->side;
    const float *window = layout->window;
    float of_column[LK_CLARITY_SIDE] = {0};

    for (int y = 0; y < side; y++) {
        float *row = &image[(size_t)y * side], of_row = 0;
#pragma omp simd reduction(+ : of_row)
        for (int x = 0; x < side; x++)
            of_row += row[x] * window[x];
#pragma omp simd
        for (int x = 0; x < side; x++) {
            row[x] -= of_row / layout->window_sum;
            of_column[x] += row[x] * window[y];
        }
    }
    for (int x = 0; x < side; x++)
        of_column[x] /= layout->window_sum;
    for (int y = 0; y < side; y++) {
        float *row = &image[(size_t)y * side];
#pragma omp simd
        for (int x = 0; x < side; x++)
            row[x] = (row[x] - of_column[x]) * window[y] * window[x];
    }
}

/*
 * The even columns were transformed as real parts and the odd ones as imaginary parts. A frequency
 * and its opposite tell the two apart.
 */
LK_INLINE void fill_spectrum(const lk_clarity_cpu *self, lk_clarity_measuring *work,
                             lk_clarity_spectrum spectrum)
{
    const int slots = self->slots;
    /* Apart from the gathering, the arithmetic vectorises. */
    for (int k = 0; k < slots; k++) {
        work->own[k] = work->plane[self->place[k]];
        work->opposite[k] = work->plane[self->opposite[k]];
    }
#pragma omp simd
    for (int k = 0; k < slots; k++) {
        const lk_complex *a = &work->own[k], *b = &work->opposite[k];
        const float odd_re = a->im + b->im, odd_im = b->re - a->re;
        spectrum.re[k] =
            (a->re + b->re + odd_re * self->turn_re[k] - odd_im * self->turn_im[k]) / 2;
        spectrum.im[k] =
            (a->im - b->im + odd_re * self->turn_im[k] + odd_im * self->turn_re[k]) / 2;
    }
}

LK_INLINE lk_rect rect_of(const lk_clarity_layout *layout, int tile)
{
    return (lk_rect){layout->origin[tile].row, layout->origin[tile].col, layout->side,
                     layout->side};
}

LK_INLINE void measure(const lk_plan *plan, lk_view area, lk_clarity_measuring *work,
                       void *features)
{
    const lk_clarity_cpu *self = plan->state;
    const lk_clarity_layout *layout = &self->layout;
    const int side = layout->side;
    lk_clarity_record *records = features;
    for (int i = 0; i < (side + 2) * (side + 2); i++)
        work->bordered[i] = NAN;

    for (int tile = 0; tile < layout->tiles; tile++) {
        const int next = LK_MIN(tile + 1, layout->tiles - 1);
        bool whole;
        const double level = load(plan, area, rect_of(layout, tile), work->bordered, &whole);
        records[tile] = (lk_clarity_record){.figure[LK_CLARITY_LEVEL] = level};
        mend(side, whole, work->bordered, work->image, lk_view_cut(area, rect_of(layout, next)));
        flatten(layout, work->image);
        fftwf_execute_dft(self->forward, (fftwf_complex *)work->image,
                          (fftwf_complex *)work->plane);
        fill_spectrum(self, work, lk_clarity_cpu_spectrum(self, features, tile));
    }
}

static void measure_baseline(const lk_plan *plan, lk_view area, void *scratch, void *features)
{
    measure(plan, area, scratch, features);
}

LK_TARGET_AVX2
static void measure_avx2(const lk_plan *plan, lk_view area, void *scratch, void *features)
{
    measure(plan, area, scratch, features);
}

const lk_cpu_metric lk_cpu_clarity = {
    .plan = lk_clarity_cpu_plan,
    .unplan = lk_clarity_cpu_unplan,
    .measure = {measure_baseline, measure_avx2},
    .score = lk_clarity_cpu_score,
    .reads_raw = true,
};
