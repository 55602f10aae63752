/* The metric `gradient` on the CPU. One thread of the pool measures a whole frame. */
#include <string.h>

#include "kernels/cpu/backend.h"
#include "kernels/metric/gradient/gradient.h"

/* So many terms are summed in a float before the sum moves to a double, which loses under 4e-6. */
enum { FLOAT_RUN = 64 };

/* A cache line holds this many 16-bit pixels. */
enum { BLOCK = 32 };

LK_INLINE void add_terms(lk_pixel_type type, const void *row, const void *below, int first,
                         int count, float *restrict of_column)
{
#pragma omp simd
    for (int x = first; x < first + count; x++)
        of_column[x] += sqrtf(lk_gradient_square_narrow(lk_pixel_narrow(row, x, type),
                                                        lk_pixel_narrow(below, x, type),
                                                        lk_pixel_narrow(row, x + 1, type)));
}

/*
 * Sums down the columns, so that the loop over a row needs no reduction. The next row is prefetched
 * while the square roots are computed.
 */
LK_INLINE lk_gradient_sum sum_narrow(lk_pixel_type type, lk_view area, float *restrict of_column)
{
    const int rows = area.rows - 1, cols = area.cols - 1;
    double total = 0;
    for (int top = 0; top < rows; top += FLOAT_RUN) {
        memset(of_column, 0, cols * sizeof *of_column);
        for (int y = top; y < LK_MIN(top + FLOAT_RUN, rows); y++) {
            const void *row = lk_view_row(area, y), *below = lk_view_row(area, y + 1);
            const char *next = lk_view_row(area, LK_MIN(y + 2, rows));
            int x = 0;
            for (; x + BLOCK <= cols; x += BLOCK) {
                __builtin_prefetch(next + (type == LK_UINT8 ? x : 2 * x), 0, 2);
                add_terms(type, row, below, x, BLOCK, of_column);
            }
            add_terms(type, row, below, x, cols - x, of_column);
        }
#pragma omp simd reduction(+ : total)
        for (int x = 0; x < cols; x++)
            total += of_column[x];
    }
    return (lk_gradient_sum){total, (double)rows * cols};
}

LK_INLINE lk_gradient_sum sum_wide(lk_pixel_type type, lk_view area)
{
    lk_gradient_sum sum = {0, 0};
    for (int y = 0; y + 1 < area.rows; y++) {
        const void *row = lk_view_row(area, y), *below = lk_view_row(area, y + 1);
        double total = 0, present = 0;
#pragma omp simd reduction(+ : total, present)
        for (int x = 0; x < area.cols - 1; x++) {
            const double here = lk_pixel(row, x, type), right = lk_pixel(row, x + 1, type);
            const double under = lk_pixel(below, x, type);
            const double length = sqrt(lk_gradient_square(here, under, right));
            const bool has_term = lk_gradient_has_term(here, under, right, type);
            total += has_term ? length : 0;
            present += has_term ? 1.0 : 0;
        }
        sum.total += total;
        sum.terms += present;
    }
    return sum;
}

LK_INLINE lk_gradient_sum sum_area(lk_pixel_type type, lk_view area, void *scratch)
{
    return lk_pixel_is_narrow(type) ? sum_narrow(type, area, scratch) : sum_wide(type, area);
}

LK_INLINE void measure(const lk_frame_step *step, lk_view area, void *scratch)
{
    *(lk_gradient_sum *)step->features = LK_CALL_TYPED(sum_area, area.type, area, scratch);
}

LK_SIMD_MEASURES(measure)

static bool make_plan(lk_plan *plan, lk_error *error)
{
    (void)error;
    plan->feature_bytes = sizeof(lk_gradient_sum);
    plan->scratch_bytes = plan->area.cols * sizeof(float);
    return true;
}

static void score(lk_backend *backend, const lk_plan *plan, void *features, int count,
                  const bool *use, lk_scores *scores)
{
    (void)backend, (void)plan;
    const lk_gradient_sum *sums = features;
    for (int i = 0; i < count; i++)
        scores->of[i] = lk_gradient_score(sums[i], use[i]);
}

const lk_cpu_metric lk_cpu_gradient = {
    .plan = make_plan,
    .measure = {measure_baseline, measure_avx2},
    .score = score,
};
