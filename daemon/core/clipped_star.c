#include "daemon/core/clipped_star.h"

/* Anything larger is a disk, whose limb tells its sharpness. */
static const float most_lit_pixels = 64 * 64;

/* The brightest run of a clipped star, as a share of the ceiling. A hot pixel lifts none that far.
 */
static const float least_peak = 0.2F;

/* The rms that the scores are given, which is usual for Strehl ratios. */
static const double spread = 0.3;

static bool is_clipped_star(const lk_look *look, const lk_looks *looks, double ceiling)
{
    const double sky = look->bottom + looks->black;
    const float pixels = (float)looks->grid.rows * (float)(looks->grid.runs * LK_RUN_PIXELS);
    return look->survey->highest == ceiling &&
           look->peak - look->bottom > least_peak * (ceiling - sky) &&
           lk_look_lit_share(look) * pixels < most_lit_pixels && lk_look_has_sky(look, looks);
}

/* Higher for less light above the sky. */
static double loss_of(const lk_look *look)
{
    return -log(fmax(look->mean - look->bottom, 1e-30));
}

void lk_score_clipped_star(const lk_looks *looks, lk_scores *scores)
{
    const lk_look *end = looks->of + looks->count;
    double ceiling = -HUGE_VAL, count = 0, clipped = 0, mean = 0, squares = 0;
    for (const lk_look *look = looks->of; look < end; look++)
        ceiling = fmax(ceiling, look->survey->highest);
    for (const lk_look *look = looks->of; look < end; look++)
        clipped += is_clipped_star(look, looks, ceiling);
    if (clipped < 2) /* one frame always has the highest pixel */
        return;
    for (const lk_look *look = looks->of; look < end; look++)
        if (isfinite(scores->of[look->index])) {
            count++;
            mean += loss_of(look);
            squares += loss_of(look) * loss_of(look);
        }
    mean /= count;
    const double rms = sqrt(squares / count - mean * mean), share = fmin(clipped / count, 1);
    for (const lk_look *look = looks->of; rms > 0 && look < end; look++) {
        double *score = &scores->of[look->index];
        *score += share * (1 + spread * (loss_of(look) - mean) / rms - *score);
    }
}
