#include "daemon/pipeline/tracking/clipped_star.h"

#include "daemon/pipeline/screening/auto_region.h"

/* Pixels along a side of the square that holds a star and its halo. */
enum { APERTURE = 256 };

/* Anything larger is a disk, whose limb tells its sharpness. */
static const float most_lit_pixels = 64 * 64;

/* The brightest run of a clipped star, as a share of the ceiling. No hot pixel gives as much. */
static const float least_peak = 0.2F;

/* The rms that the scores are given, which is usual for Strehl ratios. */
static const double spread = 0.3;

static bool is_clipped_star(const lk_frame_summary *look, const lk_frame_summaries *looks,
                            double ceiling)
{
    const double sky = look->bottom + looks->black;
    const float pixels = (float)looks->grid.rows * (float)(looks->grid.runs * LK_RUN_PIXELS);
    return look->survey->highest == ceiling &&
           look->peak - look->bottom > least_peak * (ceiling - sky) &&
           lk_frame_summary_lit_share(look) * pixels < most_lit_pixels &&
           lk_frame_summary_has_sky(look, looks);
}

/* Around the target of a look, or else the whole frame. */
static lk_rect aperture_of(const lk_frame_summaries *looks, int place, lk_shape shape)
{
    const lk_rect box = lk_find_target_in_frame(looks, place, shape);
    const int rows = LK_MIN(APERTURE, shape.rows), cols = LK_MIN(APERTURE, shape.cols);
    if (!box.rows)
        return (lk_rect){0, 0, shape.rows, shape.cols};
    return (lk_rect){LK_MIN(LK_MAX(box.row + (box.rows - rows) / 2, 0), shape.rows - rows),
                     LK_MIN(LK_MAX(box.col + (box.cols - cols) / 2, 0), shape.cols - cols), rows,
                     cols};
}

/* The survey leaves out the brightest pixel of every run, so this goes by the pixels. */
static double light_above(double sky, lk_view frame, lk_rect aperture)
{
    double sum = 0;
    for (int y = aperture.row; y < aperture.row + aperture.rows; y++)
        for (int x = aperture.col; x < aperture.col + aperture.cols; x++) {
            const double value = lk_pixel(lk_view_row(frame, y), x, frame.type);
            sum += isfinite(value) ? value - sky : 0;
        }
    return sum;
}

static int count_clipped(const lk_frame_summaries *looks)
{
    double ceiling = -HUGE_VAL;
    int clipped = 0;
    for (int i = 0; i < looks->count; i++)
        ceiling = fmax(ceiling, looks->of[i].survey->highest);
    for (int i = 0; i < looks->count; i++)
        clipped += is_clipped_star(&looks->of[i], looks, ceiling);
    return clipped;
}

bool lk_score_clipped_star(const lk_burst *burst, const lk_frame_summaries *looks,
                           lk_scores *scores, lk_error *error)
{
    const int clipped = count_clipped(looks);
    if (clipped < 2) /* one frame always has the highest pixel */
        return true;

    const lk_format format = lk_burst_scored_format(burst);
    double light[LK_MAX_FRAMES], count = 0, mean = 0, squares = 0;
    for (int i = 0; i < looks->count; i++) {
        const lk_frame_summary *look = &looks->of[i];
        light[i] = 0;
        if (!isfinite(scores->of[look->index]))
            continue;
        if (!lk_burst_bring(burst, look->index, error))
            return false;
        light[i] = light_above(look->bottom + looks->black,
                               lk_view_of(lk_burst_scored_pixels(burst, look->index), format),
                               aperture_of(looks, i, format.shape));
        count++;
        mean += light[i];
        squares += light[i] * light[i];
    }
    mean /= count;
    const double rms = sqrt(squares / count - mean * mean);
    /* Scintillation changes the light too, so it counts for little until most frames are clipped.
     */
    const double share = pow(fmin(clipped / count, 1), 2);
    for (int i = 0; rms > 0 && i < looks->count; i++) {
        double *score = &scores->of[looks->of[i].index];
        *score += share * (1 + spread * (mean - light[i]) / rms - *score);
    }
    return true;
}
