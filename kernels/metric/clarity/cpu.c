/*
 * Clarity on the CPU: measures a frame, by the steps in tile.h. One thread of the pool measures a
 * whole frame, and each tile stays in the cache from its pixels to its bins.
 */
#include "kernels/metric/clarity/cpu.h"

#include <stdlib.h>
#include <string.h>

/* Integer sums are faster and exact, since a tile has too few pixels to overflow an int. */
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

/* What loading a tile found. */
typedef struct loaded {
    double level;
    float zero;     /* The contrast of a pixel that reads 0. */
    bool has_holes; /* Some pixel is missing or zero, and so may be in a hole. */
} loaded;

LK_INLINE loaded load_as(lk_pixel_type type, bool corrected, lk_correction correction, lk_view area,
                         lk_rect tile, float *restrict contrast)
{
    const lk_clarity_sums sums = lk_pixel_is_narrow(type) && !corrected
                                     ? sum_narrow(type, area, tile)
                                     : sum_any(type, corrected, correction, area, tile);
    const double level = lk_clarity_level(sums);
    const double mean = sums.values / sums.pixels, per_level = 1 / level;
    for (int y = tile.row; y < tile.row + tile.rows; y++) {
        const void *row = lk_view_row(area, y);
        float *out = &contrast[(y - tile.row) * tile.cols];
#pragma omp simd
        for (int x = tile.col; x < tile.col + tile.cols; x++)
            out[x - tile.col] = lk_clarity_contrast(
                lk_clarity_pixel(&correction, corrected, lk_pixel(row, x, type), y, x), mean,
                per_level);
    }
    loaded self = {level, lk_clarity_contrast(0, mean, per_level), false};
    int holes = 0;
    for (int i = 0; i < tile.rows * tile.cols; i++)
        holes |= lk_clarity_may_be_hole(contrast[i], self.zero);
    self.has_holes = holes;
    return self;
}

/* Copies a tile that reaches outside the area, with the correction applied and NaN outside. */
static lk_view copy_padded(const lk_frame_step *step, lk_view area, lk_rect tile, double *padded)
{
    const lk_correction *correction = &step->plan->correction;
    const bool corrected = lk_correction_is_needed(correction);
    double *out = padded;
    for (int y = tile.row; y < tile.row + tile.rows; y++)
        for (int x = tile.col; x < tile.col + tile.cols; x++)
            *out++ = lk_clarity_is_inside(area, (lk_rect){y, x, 1, 1})
                         ? lk_clarity_pixel(correction, corrected,
                                            lk_pixel(lk_view_row(area, y), x, area.type), y, x)
                         : NAN;
    return lk_view_of(padded, (lk_format){{tile.rows, tile.cols}, LK_FLOAT64});
}

LK_INLINE loaded load(const lk_frame_step *step, lk_view area, lk_rect tile,
                      lk_clarity_measure_scratch *work)
{
    lk_correction correction = step->plan->correction;
    if (!lk_clarity_is_inside(area, tile)) {
        area = copy_padded(step, area, tile, work->padded);
        tile.row = tile.col = 0;
        correction = (lk_correction){.saturation = HUGE_VAL};
    }
    return lk_correction_is_needed(&correction)
               ? LK_CALL_TYPED(load_as, area.type, true, correction, area, tile, work->contrast)
               : LK_CALL_TYPED(load_as, area.type, false, correction, area, tile, work->contrast);
}

/* Most lines have no hole, and finding those that do vectorises. */
LK_INLINE void fill_holes(int side, float zero, lk_clarity_measure_scratch *work)
{
    float *contrast = work->contrast;
    int column_holes[LK_CLARITY_SIDE] = {0};
    memset(work->fillings, 0, sizeof *work->fillings * side * side);
    for (int y = 0; y < side; y++) {
        int holes = 0;
        for (int x = 0; x < side; x++) {
            const int hole = lk_clarity_may_be_hole(contrast[y * side + x], zero);
            holes += hole;
            column_holes[x] += hole;
        }
        if (holes > 0 && holes < side)
            lk_clarity_fill_line(&contrast[y * side], &work->fillings[y * side], 1, side, zero);
    }
    for (int x = 0; x < side; x++)
        if (column_holes[x] > 0 && column_holes[x] < side)
            lk_clarity_fill_line(&contrast[x], &work->fillings[x], side, side, zero);
    for (int i = 0; i < side * side; i++)
        contrast[i] = lk_clarity_filled(contrast[i], work->fillings[i]);
}

/*
 * The `next` tile, which may have no rows, is prefetched meanwhile. Its rows lie too far apart for
 * the processor's own prefetcher.
 */
LK_INLINE void repair_pixels(int side, float zero, const float *restrict contrast,
                             float *restrict image, lk_view next)
{
    const size_t row_bytes = side * lk_pixel_bytes(next.type);
    for (int y = 0; y < side; y++, contrast += side, image += side) {
        for (size_t at = 0; y < next.rows && at <= row_bytes; at += 64)
            __builtin_prefetch((const char *)lk_view_row(next, y) + at, 0, 2);
        const lk_clarity_around inside = lk_clarity_around_of(y, 1, side);
        /* These loops use whole vectors of eight, the last of which overlaps the one before. */
#pragma omp simd
        for (int x = 1; x < side - 7; x++)
            image[x] = lk_clarity_repair(contrast + x, inside, zero);
#pragma omp simd
        for (int x = LK_MAX(side - 9, 1); x < side - 1; x++)
            image[x] = lk_clarity_repair(contrast + x, inside, zero);
        for (int x = 0; x < side; x += side - 1)
            image[x] = lk_clarity_repair(contrast + x, lk_clarity_around_of(y, x, side), zero);
    }
}

/*
 * Subtracts most of the means of rows and columns, applies the window, and returns the tile's
 * `centring`. The means are weighted by the window, as the transform will see them.
 */
LK_INLINE float destripe_and_window(const lk_clarity_layout *layout, float *restrict image)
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
            row[x] -= LK_CLARITY_STRIPE_SHARE * of_row / layout->window_sum;
            of_column[x] += row[x] * window[y];
        }
    }
    for (int x = 0; x < side; x++)
        of_column[x] *= LK_CLARITY_STRIPE_SHARE / layout->window_sum;
    float plain[LK_CLARITY_SIDE] = {0}, windowed[LK_CLARITY_SIDE] = {0};
    for (int y = 0; y < side; y++) {
        float *row = &image[(size_t)y * side];
#pragma omp simd
        for (int x = 0; x < side; x++) {
            const float flat = row[x] - of_column[x];
            row[x] = flat * window[y] * window[x];
            plain[x] += flat * flat;
            windowed[x] += row[x] * row[x];
        }
    }
    for (int x = 1; x < side; x++) {
        plain[0] += plain[x];
        windowed[0] += windowed[x];
    }
    return lk_clarity_centring_of(layout, plain[0], windowed[0]);
}

LK_INLINE float highest_spike(int side, const float *image)
{
    float highest[LK_CLARITY_SIDE] = {0};
    for (const float *row = image + side; row < image + (side - 1) * side; row += side)
#pragma omp simd
        for (int x = 0; x < side; x++) {
            const float spike = lk_clarity_spike(row[x - side], row[x], row[x + side]);
            highest[x] = LK_MAX(spike, highest[x]);
        }
    for (int x = 1; x < side; x++)
        highest[0] = LK_MAX(highest[x], highest[0]);
    return highest[0];
}

/*
 * The even columns were transformed as real parts and the odd ones as imaginary parts. A frequency
 * and its opposite tell the two apart.
 */
LK_INLINE void fill_spectrum(const lk_clarity_cpu *self, lk_clarity_measure_scratch *work,
                             lk_clarity_spectrum spectrum)
{
    const int slots = self->slots;
    /* Gathering first lets the arithmetic vectorise. */
    for (int k = 0; k < slots; k++) {
        work->own[k] = work->plane[self->place[k]];
        work->opposite[k] = work->plane[self->opposite[k]];
    }
#pragma omp simd
    for (int k = 0; k < slots; k++) {
        const lk_complex *a = &work->own[k], *b = &work->opposite[k];
        const float odd_re = a->im + b->im, odd_im = b->re - a->re;
        spectrum.re[k] =
            (a->re + b->re + odd_re * self->pixel_ramp.re[k] - odd_im * self->pixel_ramp.im[k]) / 2;
        spectrum.im[k] =
            (a->im - b->im + odd_re * self->pixel_ramp.im[k] + odd_im * self->pixel_ramp.re[k]) / 2;
    }
}

/*
 * There are two sets of sums, since neighbouring slots are often in one ring, and their additions
 * would wait for each other.
 */
LK_INLINE void measure_powers(const lk_clarity_cpu *self, lk_clarity_spectrum spectrum,
                              float *power)
{
    float sums[2][LK_CLARITY_NO_RING + 1] = {0}, floor = 0;
    for (int k = 0; k < self->scored_slots; k++)
        sums[k % 2][self->ring[k]] += lk_complex_power(lk_clarity_at(spectrum, k));
#pragma omp simd reduction(+ : floor)
    for (int k = self->scored_slots; k < self->slots; k++)
        floor += spectrum.re[k] * spectrum.re[k] + spectrum.im[k] * spectrum.im[k];
    sums[0][self->layout.rings] = floor;
    for (int ring = 0; ring <= self->layout.rings; ring++)
        power[ring] =
            (sums[0][ring] + sums[1][ring]) / (float)lk_clarity_ring_bins(&self->layout, ring);
}

/* Returns a tile's pixels, or no rows if the tile does not exist or reaches outside the area. */
LK_INLINE lk_view pixels_of(const lk_frame_step *step, const lk_clarity_layout *layout,
                            lk_view area, int tile)
{
    const lk_rect rect = lk_clarity_tile(layout, step->cutout, LK_MIN(tile, layout->tiles - 1));
    const bool is_there = tile < layout->tiles && lk_clarity_is_inside(area, rect);
    return lk_view_cut(area, is_there ? rect : (lk_rect){0});
}

LK_INLINE void measure(const lk_frame_step *step, lk_view area, lk_clarity_measure_scratch *work)
{
    const lk_clarity_cpu *self = step->plan->state;
    const lk_clarity_layout *layout = &self->layout;
    lk_clarity_record *records = lk_clarity_records_of(step->features);
    for (int tile = 0; tile < layout->tiles; tile++) {
        const lk_clarity_spectrum spectrum = lk_clarity_cpu_spectrum(self, step->features, tile);
        const loaded found = load(step, area, lk_clarity_tile(layout, step->cutout, tile), work);
        if (found.has_holes)
            fill_holes(layout->side, found.zero, work);
        repair_pixels(layout->side, found.zero, work->contrast, work->image,
                      pixels_of(step, layout, area, tile + 1));
        records[tile] = (lk_clarity_record){.level = found.level,
                                            .centring = destripe_and_window(layout, work->image)};
        records[tile].spike = highest_spike(layout->side, work->image);
        fftwf_execute_dft(self->forward, (fftwf_complex *)work->image,
                          (fftwf_complex *)work->plane);
        fill_spectrum(self, work, spectrum);
        measure_powers(self, spectrum, records[tile].power);
    }
}

LK_SIMD_MEASURES(measure)

const lk_cpu_metric lk_cpu_clarity = {
    .plan = lk_clarity_cpu_plan,
    .unplan = lk_clarity_cpu_unplan,
    .measure = {measure_baseline, measure_avx2},
    .score = lk_clarity_cpu_score,
    .reads_raw = true,
};
