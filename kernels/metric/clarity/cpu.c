/* Plans, and the measuring of a frame. A tile stays in the cache from its pixels to its bins. */
#include "kernels/metric/clarity/cpu.h"

#include <stdlib.h>

#include "kernels/cpu/planner.h"
#include "kernels/metric/clarity/burst.h"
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

/* Fills the inside of `bordered`, and gives the level. */
LK_INLINE double load_as(lk_pixel_type type, bool corrected, lk_correction correction, lk_view area,
                         lk_rect tile, float *restrict bordered)
{
    const lk_clarity_sums sums = lk_pixel_is_narrow(type) && !corrected
                                     ? sum_narrow(type, area, tile)
                                     : sum_any(type, corrected, correction, area, tile);
    const double level = lk_clarity_level(sums);
    const double mean = sums.values / sums.pixels, per_level = 1 / level;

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

LK_INLINE double load(const lk_plan *plan, lk_view area, lk_rect tile, float *bordered)
{
    const lk_correction correction = plan->correction;
    return lk_correction_is_needed(&correction)
               ? LK_CALL_TYPED(load_as, area.type, true, correction, area, tile, bordered)
               : LK_CALL_TYPED(load_as, area.type, false, correction, area, tile, bordered);
}

/* The means of rows and columns are weighted by the window, as the transform will see them. */
LK_INLINE void prepare(const lk_clarity_layout *layout, const float *restrict bordered,
                       float *restrict image)
{
    const int side = layout->side, pitch = side + 2;
    const float *window = layout->window;
    float of_column[LK_CLARITY_SIDE] = {0};

    for (int y = 0; y < side; y++) {
        const float *in = &bordered[(y + 1) * pitch + 1];
        float *row = &image[(size_t)y * side], of_row = 0;
#pragma omp simd reduction(+ : of_row)
        for (int x = 0; x < side; x++) {
            row[x] = lk_clarity_mend(in + x, pitch);
            of_row += row[x] * window[x];
        }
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

LK_INLINE void measure(const lk_plan *plan, lk_view area, lk_clarity_scratch *work, void *features)
{
    const lk_clarity_cpu *self = plan->state;
    const lk_clarity_layout *layout = &self->layout;
    const int side = layout->side;
    for (int i = 0; i < (side + 2) * (side + 2); i++)
        work->bordered[i] = NAN;

    for (int tile = 0; tile < layout->tiles; tile++) {
        const lk_rect rect = {layout->origin[tile].row, layout->origin[tile].col, side, side};
        *lk_clarity_record_of(layout, features, 0, tile) =
            (lk_clarity_record){.figure[LK_CLARITY_LEVEL] = load(plan, area, rect, work->bordered)};
        prepare(layout, work->bordered, work->image);
        fftwf_execute_dft_r2c(self->forward, work->image, (fftwf_complex *)work->plane);

        lk_complex *spectrum = lk_clarity_spectrum_of(layout, features, 0, tile);
        for (int k = 0; k < layout->bin_count; k++)
            spectrum[k] = work->plane[lk_clarity_place(layout->bins[k], side)];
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

/*
 * The inverse transform in two steps. The first is three times as quick out of place, and the
 * second makes only the rows at the top and bottom, in which the peak is sought and refined.
 */
static void plan_inverse(lk_clarity_cpu *self, lk_clarity_scratch *work)
{
    const int mesh = self->layout.mesh, pitch = mesh / 2 + 1;
    const int rows = LK_MIN(lk_clarity_search(mesh) + 2, mesh / 2), leap = mesh - rows;
    const fftwf_iodim column = {mesh, pitch, pitch}, columns = {pitch, 1, 1};
    const fftwf_iodim row = {mesh, 1, 1};
    const fftwf_iodim bands[] = {{2, leap * pitch, leap * mesh}, {rows, pitch, mesh}};
    fftwf_complex *plane = (fftwf_complex *)work->plane, *spare = (fftwf_complex *)work->spare;
    self->back_down =
        fftwf_plan_guru_dft(1, &column, 1, &columns, plane, spare, FFTW_BACKWARD, LK_PLANNER_FLAGS);
    self->back_across =
        fftwf_plan_guru_dft_c2r(1, &row, 2, bands, spare, work->image, LK_PLANNER_FLAGS);
}

static bool make_plan(lk_plan *plan, lk_error *error)
{
    lk_clarity_cpu *self = plan->state = calloc(1, sizeof *self);
    if (!self)
        return lk_fail_memory(error);
    if (!lk_clarity_layout_init(&self->layout, plan, error))
        return false;
    lk_clarity_scratch *work = aligned_alloc(_Alignof(lk_clarity_scratch), sizeof *work);
    if (!work)
        return lk_fail_memory(error);
    plan->scratch_bytes = sizeof *work;

    const int side = self->layout.side, mesh = self->layout.mesh;
    for (int k = 0; k < self->layout.scored_bins; k++)
        self->on_mesh[k] = lk_clarity_place(self->layout.bins[k], mesh);
    fftwf_complex *plane = (fftwf_complex *)work->plane;
    lk_planner_lock();
    self->forward = fftwf_plan_dft_r2c_2d(side, side, work->image, plane, LK_PLANNER_FLAGS);
    plan_inverse(self, work);
    lk_planner_unlock();
    free(work);
    return (self->forward && self->back_down && self->back_across) ||
           lk_fail(error, "FFTW cannot transform %d x %d", side, side);
}

static void unplan(void *state)
{
    lk_clarity_cpu *self = state;
    lk_planner_lock();
    fftwf_destroy_plan(self->forward);
    fftwf_destroy_plan(self->back_down);
    fftwf_destroy_plan(self->back_across);
    lk_planner_unlock();
    free(self->layout.bins);
    free(self);
}

const lk_cpu_metric lk_cpu_clarity = {
    .plan = make_plan,
    .unplan = unplan,
    .measure = {measure_baseline, measure_avx2},
    .score = lk_clarity_cpu_score,
    .reads_raw = true,
};
