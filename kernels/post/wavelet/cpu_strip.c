/*
 * A strip goes through both axes a row at a time, so only whole bands ever leave the cache. Every
 * pass is the same loop over a list of rows: horizontally, those are the two halves of one row,
 * each moved along by 0, 1, 2 and so on.
 */
#include "kernels/post/wavelet/cpu_strip.h"

#include <string.h>

#include "kernels/post/wavelet/shrink.h"

enum {
    GROUP = 8,       /* So many taps are applied in one pass over a row. */
    FLOAT_RUN = 256, /* So many squares are summed in a float before it is added to a double. */
    WORK_LINES = 6,  /* The current row uses this many lines of scratch memory. */
};

/* A line of scratch holds a band's row with what a filter reads beyond it. */
static int line_floats(const lk_wavelet_plan *plan)
{
    return LK_ROUND_UP(lk_wavelet_largest_band(plan).cols + LK_BANK_MAX_PAIRS, 16);
}

size_t lk_wavelet_scratch_bytes(const lk_wavelet_plan *plan)
{
    return sizeof(float) * line_floats(plan) * (WORK_LINES + LK_DETAILS * plan->analysis.pairs);
}

/* `taps` and `adds` are constants, so that this becomes one vector loop over the pixels. */
LK_INLINE void filter_group(int taps, bool adds, const float (*weights)[2],
                            const float *const *inputs, int count, float *restrict first,
                            float *restrict second)
{
#pragma omp simd
    for (int x = 0; x < count; x++) {
        /* The compiler may leave out the adding of -0, though not of 0. */
        float to_first = adds ? first[x] : -0.0F, to_second = adds ? second[x] : -0.0F;
        LK_UNROLL
        for (int k = 0; k < taps; k++) {
            to_first += weights[k][0] * inputs[k][x];
            to_second += weights[k][1] * inputs[k][x];
        }
        first[x] = to_first;
        second[x] = to_second;
    }
}

LK_INLINE void filter_rows(const lk_bank *bank, const float *const *inputs, int count, float *first,
                           float *second)
{
    const int taps = 2 * bank->pairs;
    int k = taps < GROUP ? 2 : GROUP;
    if (taps < GROUP)
        filter_group(2, false, bank->taps, inputs, count, first, second);
    else
        filter_group(GROUP, false, bank->taps, inputs, count, first, second);
    for (; k + GROUP <= taps; k += GROUP)
        filter_group(GROUP, true, bank->taps + k, inputs + k, count, first, second);
    for (; k < taps; k += 2)
        filter_group(2, true, bank->taps + k, inputs + k, count, first, second);
}

/* Input pair number x is `left[x]` and `right[x]`. */
LK_INLINE void filter_along(const lk_bank *bank, const float *left, const float *right, int count,
                            float *first, float *second)
{
    const float *inputs[2 * LK_BANK_MAX_PAIRS];
    for (int k = 0; k < 2 * bank->pairs; k++)
        inputs[k] = (k % 2 ? right : left) + k / 2;
    filter_rows(bank, inputs, count, first, second);
}

LK_INLINE double energy_of(const float *row, int count)
{
    double total = 0;
    for (int start = 0; start < count; start += FLOAT_RUN) {
        const int end = LK_MIN(start + FLOAT_RUN, count);
        float run = 0;
#pragma omp simd reduction(+ : run)
        for (int x = start; x < end; x++)
            run += row[x] * row[x];
        total += run;
    }
    return total;
}

/* Splits a row, with its mirrored ends, into the even and odd pixels that the analysis reads. */
LK_INLINE void split_row(const lk_wavelet_analysis *job, const float *row, float *restrict even,
                         float *restrict odd)
{
    const lk_bank *bank = &job->plan->analysis;
    const int cols = job->level.shape.cols, shift = job->level.shift;
    const int first = bank->pairs - 1 + (shift + 1) / 2, inside = (cols - shift % 2) / 2;
    const float *pixels = row + shift % 2;
#pragma omp simd
    for (ptrdiff_t x = 0; x < inside; x++) {
        even[first + x] = pixels[2 * x];
        odd[first + x] = pixels[2 * x + 1];
    }
    const int ends[2][2] = {{0, first}, {first + inside, job->level.band.cols + bank->pairs - 1}};
    for (int end = 0; end < 2; end++) {
        for (int x = ends[end][0]; x < ends[end][1]; x++) {
            even[x] = row[lk_wavelet_source(bank, 2 * x, cols, shift)];
            odd[x] = row[lk_wavelet_source(bank, 2 * x + 1, cols, shift)];
        }
    }
}

LK_INLINE void analyse_strip(const lk_wavelet_analysis *job, int strip, float *scratch)
{
    const lk_bank *bank = &job->plan->analysis;
    const lk_wavelet_level *level = &job->level;
    const int line = line_floats(job->plan), cols = level->band.cols;
    float *const passed[2] = {scratch, scratch + 2 * line};
    float *even = scratch + 4 * line, *odd = scratch + 5 * line;
    double energies[LK_BANDS] = {0};

    const int top = strip * LK_WAVELET_STRIP_ROWS;
    for (int y = top; y < LK_MIN(top + LK_WAVELET_STRIP_ROWS, level->band.rows); y++) {
        const float *inputs[2 * LK_BANK_MAX_PAIRS];
        for (int k = 0; k < 2 * bank->pairs; k++)
            inputs[k] =
                job->image + lk_wavelet_source(bank, 2 * y + k, level->shape.rows, level->shift) *
                                 level->shape.cols;
        filter_rows(bank, inputs, level->shape.cols, passed[0], passed[1]);

        float *rows[LK_BANDS];
        for (int band = 0; band < LK_BANDS; band++)
            rows[band] = lk_wavelet_band(level, band) + y * cols;
        for (int pass = 0; pass < 2; pass++) {
            split_row(job, passed[pass], even, odd);
            filter_along(bank, even, odd, cols, rows[2 * pass], rows[2 * pass + 1]);
        }
        for (int band = LK_LH; job->plan->rule == LK_BAYES && band < LK_BANDS; band++)
            energies[band] += energy_of(rows[band], cols);
    }
    memcpy(job->energies[strip], energies, sizeof energies);
}

LK_INLINE void shrink_locally(const float *band, lk_shape shape, int y, float noise,
                              float *restrict spare, float *restrict shrunk)
{
    const float *rows[LK_LOCAL_SIDE];
    for (int i = 0; i < LK_LOCAL_SIDE; i++)
        rows[i] = band + lk_mirrored(y + i - LK_LOCAL_RADIUS, shape.rows) * shape.cols;
    float *columns = spare + LK_LOCAL_RADIUS; /* It gets the energy of each column. */
#pragma omp simd
    for (int x = 0; x < shape.cols; x++) {
        float energy = 0;
        LK_UNROLL
        for (int i = 0; i < LK_LOCAL_SIDE; i++)
            energy += rows[i][x] * rows[i][x];
        columns[x] = energy;
    }
    for (int i = 0; i < LK_LOCAL_RADIUS; i++) {
        columns[-1 - i] = columns[lk_mirrored(-1 - i, shape.cols)];
        columns[shape.cols + i] = columns[lk_mirrored(shape.cols + i, shape.cols)];
    }
#pragma omp simd
    for (int x = 0; x < shape.cols; x++) {
        float energy = 0;
        LK_UNROLL
        for (int i = 0; i < LK_LOCAL_SIDE; i++)
            energy += spare[x + i];
        shrunk[x] = lk_wavelet_shrink_locally(rows[LK_LOCAL_RADIUS][x], energy, noise);
    }
}

LK_INLINE void shrink_by(lk_shrinkage function, const float *row, int count, float threshold,
                         float mu, float *restrict shrunk)
{
    for (int x = 0; x < count; x++)
        shrunk[x] = lk_wavelet_shrink(function, row[x], threshold, mu);
}

LK_INLINE void shrink_row(const lk_wavelet_synthesis *job, int band, int y, float *spare,
                          float *shrunk)
{
    const lk_wavelet_plan *plan = job->plan;
    const int cols = job->level.band.cols;
    const float *values = lk_wavelet_band(&job->level, band), *row = values + y * cols;
    if (plan->rule == LK_LOCAL)
        shrink_locally(values, job->level.band, y, job->variances[band], spare, shrunk);
    else if (plan->function == LK_SOFT)
        shrink_by(LK_SOFT, row, cols, job->thresholds[band], plan->mu, shrunk);
    else if (plan->function == LK_HARD)
        shrink_by(LK_HARD, row, cols, job->thresholds[band], plan->mu, shrunk);
    else
        shrink_by(LK_IMPROVED, row, cols, job->thresholds[band], plan->mu, shrunk);
}

LK_INLINE void interleave(bool adds, const float *even, const float *odd, int count, float weight,
                          float *restrict row)
{
#pragma omp simd
    for (ptrdiff_t x = 0; x < count / 2; x++) {
        row[2 * x] = (adds ? row[2 * x] : 0) + weight * even[x];
        row[2 * x + 1] = (adds ? row[2 * x + 1] : 0) + weight * odd[x];
    }
    if (count % 2)
        row[count - 1] = (adds ? row[count - 1] : 0) + weight * even[count / 2];
}

/* Makes row `y` of the image from its horizontally low and high halves, and crops the shift. */
LK_INLINE void merge_row(const lk_wavelet_synthesis *job, int y, const float *low,
                         const float *high, float *even, float *odd)
{
    const int cols = job->level.shape.cols, shift = job->level.shift;
    filter_along(&job->plan->synthesis[0], low, high, LK_CEIL_DIV(cols + shift, 2), even, odd);
    const float *first = (shift % 2 ? odd : even) + shift / 2;
    const float *second = (shift % 2 ? even : odd) + (shift + 1) / 2;
    if (job->adds)
        interleave(true, first, second, cols, job->weight, job->image + y * cols);
    else
        interleave(false, first, second, cols, job->weight, job->image + y * cols);
}

LK_INLINE void synthesise_strip(const lk_wavelet_synthesis *job, int strip, float *scratch)
{
    const lk_bank *bank = &job->plan->synthesis[0];
    const lk_wavelet_level *level = &job->level;
    const int line = line_floats(job->plan), cols = level->band.cols, reach = bank->pairs - 1;
    float *const low[2] = {scratch, scratch + line};
    float *const high[2] = {scratch + 2 * line, scratch + 3 * line};
    float *even = scratch + 4 * line, *odd = scratch + 5 * line,
          *ring = scratch + WORK_LINES * line;
    /* The newest rows of the horizontally low and high bands, as the bank reads them. */
    const float *inputs[2][2 * LK_BANK_MAX_PAIRS] = {{NULL}};

    const int top = strip * LK_WAVELET_STRIP_ROWS;
    for (int y = top; y < LK_MIN(top + LK_WAVELET_STRIP_ROWS + reach, level->band.rows); y++) {
        for (int half = 0; half < 2; half++)
            memmove(inputs[half], inputs[half] + 2, 2 * reach * sizeof(float *));
        inputs[0][2 * reach] = lk_wavelet_band(level, LK_LL) + y * cols;
        for (int band = LK_LH; band < LK_BANDS; band++) {
            float *shrunk = ring + (y % bank->pairs * LK_DETAILS + band - LK_LH) * line;
            shrink_row(job, band, y, even, shrunk);
            inputs[band % 2][2 * reach + band / 2] = shrunk;
        }
        if (y < top + reach)
            continue;

        filter_rows(bank, inputs[0], cols, low[0], low[1]);
        filter_rows(bank, inputs[1], cols, high[0], high[1]);
        for (int i = 0; i < 2; i++) {
            const int row = 2 * (y - reach) + i - level->shift;
            if (row >= 0 && row < level->shape.rows)
                merge_row(job, row, low[i], high[i], even, odd);
        }
    }
}

LK_SIMD_LOOP_BODIES(analyse_strip)
LK_SIMD_LOOP_BODIES(synthesise_strip)

lk_loop_body *const lk_wavelet_analyse[LK_SIMD_LEVELS] = {analyse_strip_baseline,
                                                          analyse_strip_avx2};
lk_loop_body *const lk_wavelet_synthesise[LK_SIMD_LEVELS] = {synthesise_strip_baseline,
                                                             synthesise_strip_avx2};
