/* The metric `mfgs` on the CPU. One thread of the pool measures a whole frame. */
#include "kernels/cpu/backend.h"
#include "kernels/metric/mfgs/mfgs.h"

/* The edges are handled apart, so that the loop between them loads its neighbours as vectors. */
LK_INLINE void fill_medians(lk_pixel_type type, lk_view area, int y, double *restrict medians)
{
    const void *rows[3];
    lk_rows_around(area, y, rows);
    medians[0] = lk_median_at(rows, 0, area.cols, type);
    for (int x = 1; x < area.cols - 1; x++) {
        const int near[3] = {x - 1, x, x + 1};
        medians[x] = lk_pixel_is_narrow(type) ? lk_median_narrow(rows, near, type)
                                              : lk_median_wide(rows, near, type);
    }
    medians[area.cols - 1] = lk_median_at(rows, area.cols - 1, area.cols, type);
}

LK_INLINE lk_mfgs_sums sum_area(lk_pixel_type type, lk_view area, double *medians)
{
    double plain = 0, filtered = 0;
    for (int y = 0; y < area.rows; y++) {
        const void *row = lk_view_row(area, y);
        fill_medians(type, area, y, medians);
#pragma omp simd reduction(+ : plain, filtered)
        for (int x = 0; x < area.cols - 1; x++) {
            plain += lk_mfgs_terms(row, x, medians[x], medians[x + 1], type).plain;
            filtered += lk_mfgs_terms(row, x, medians[x], medians[x + 1], type).filtered;
        }
    }
    return (lk_mfgs_sums){plain, filtered};
}

LK_INLINE void measure(const lk_frame_step *step, lk_view area, void *scratch)
{
    *(lk_mfgs_sums *)step->features = LK_CALL_TYPED(sum_area, area.type, area, scratch);
}

LK_SIMD_MEASURES(measure)

static bool make_plan(lk_plan *plan, lk_error *error)
{
    (void)error;
    plan->feature_bytes = sizeof(lk_mfgs_sums);
    plan->scratch_bytes = plan->area.cols * sizeof(double);
    return true;
}

static void score(lk_backend *backend, const lk_plan *plan, void *features, int count,
                  const bool *use, lk_scores *scores)
{
    (void)backend, (void)plan;
    const lk_mfgs_sums *sums = features;
    for (int i = 0; i < count; i++)
        scores->of[i] = lk_mfgs_score(sums[i], use[i]);
}

const lk_cpu_metric lk_cpu_mfgs = {
    .plan = make_plan,
    .measure = {measure_baseline, measure_avx2},
    .score = score,
};
