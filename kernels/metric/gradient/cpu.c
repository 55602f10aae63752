#include "kernels/cpu/backend.h"
#include "kernels/metric/gradient/gradient.h"

/* Terms summed in floats before the sum moves to a double: few enough to lose under 4e-6. */
enum { FLOAT_RUN = 256 };

LK_INLINE lk_gradient_sum sum_narrow_row(lk_pixel_type type, const void *row, const void *below,
                                         int terms)
{
    double total = 0;
    for (int start = 0; start < terms; start += FLOAT_RUN) {
        const int end = LK_MIN(start + FLOAT_RUN, terms);
        float run = 0;
#pragma omp simd reduction(+ : run)
        for (int x = start; x < end; x++)
            run += sqrtf(lk_gradient_square_narrow(lk_pixel_narrow(row, x, type),
                                                   lk_pixel_narrow(below, x, type),
                                                   lk_pixel_narrow(row, x + 1, type)));
        total += run;
    }
    return (lk_gradient_sum){total, terms};
}

LK_INLINE lk_gradient_sum sum_wide_row(lk_pixel_type type, const void *row, const void *below,
                                       int terms)
{
    double total = 0, present = 0;
#pragma omp simd reduction(+ : total, present)
    for (int x = 0; x < terms; x++) {
        const double here = lk_pixel(row, x, type), right = lk_pixel(row, x + 1, type);
        const double under = lk_pixel(below, x, type);
        const double length = sqrt(lk_gradient_square(here, under, right));
        const bool counts = lk_gradient_counts(here, under, right, type);
        total += counts ? length : 0;
        present += counts ? 1.0 : 0;
    }
    return (lk_gradient_sum){total, present};
}

LK_INLINE lk_gradient_sum sum_area(lk_pixel_type type, lk_view area)
{
    lk_gradient_sum sum = {0, 0};
    for (int y = 0; y + 1 < area.rows; y++) {
        const void *row = lk_view_row(area, y), *below = lk_view_row(area, y + 1);
        const lk_gradient_sum part = lk_pixel_is_narrow(type)
                                         ? sum_narrow_row(type, row, below, area.cols - 1)
                                         : sum_wide_row(type, row, below, area.cols - 1);
        sum.total += part.total;
        sum.terms += part.terms;
    }
    return sum;
}

static void measure_baseline(const lk_plan *plan, lk_view area, void *scratch, void *features)
{
    (void)plan, (void)scratch;
    *(lk_gradient_sum *)features = LK_CALL_TYPED(sum_area, area.type, area);
}

LK_TARGET_AVX2
static void measure_avx2(const lk_plan *plan, lk_view area, void *scratch, void *features)
{
    (void)plan, (void)scratch;
    *(lk_gradient_sum *)features = LK_CALL_TYPED(sum_area, area.type, area);
}

static bool make_plan(lk_plan *plan, lk_error *error)
{
    (void)error;
    plan->feature_bytes = sizeof(lk_gradient_sum);
    return true;
}

static void score(lk_backend *backend, const lk_plan *plan, void *features, int count,
                  const bool *use, lk_scores *scores)
{
    (void)backend;
    (void)plan;
    const lk_gradient_sum *sums = features;
    for (int i = 0; i < count; i++)
        scores->of[i] = lk_gradient_score(sums[i], use[i]);
}

const lk_cpu_metric lk_cpu_gradient = {
    .plan = make_plan,
    .measure = {measure_baseline, measure_avx2},
    .score = score,
};
