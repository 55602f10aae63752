#include "daemon/pipeline/tracking/clipped_star.h"

#include "daemon/pipeline/screening/auto_region.h"

static const struct {
    int aperture_pixels;  /* The side of the square that holds a star and its halo. */
    float max_lit_pixels; /* A larger target is a disk, whose limb shows its sharpness. */
    /* A clipped star's brightest run has this share of the saturation level, unlike a hot pixel. */
    float min_peak_share;
    /* One frame has the burst's highest pixel even if nothing is clipped. */
    int min_clipped_frames;
    /* The rms that the scores are given, which is typical of relative Strehl ratios. */
    double score_rms;
} limits = {
    .aperture_pixels = 256,
    .max_lit_pixels = 64 * 64,
    .min_peak_share = 0.2F,
    .min_clipped_frames = 2,
    .score_rms = 0.3,
};

static bool is_clipped_star(const lk_frame_summary *frame, const lk_frame_summaries *summaries,
                            double ceiling)
{
    const double sky = frame->dark_mean + summaries->black;
    const float pixels =
        (float)summaries->grid.rows * (float)(summaries->grid.runs * LK_RUN_PIXELS);
    return frame->stats->highest == ceiling &&
           frame->peak - frame->dark_mean > limits.min_peak_share * (ceiling - sky) &&
           lk_frame_summary_lit_share(frame) * pixels < limits.max_lit_pixels &&
           lk_frame_summary_has_sky(frame, summaries);
}

/* Returns the square around the target of the frame at `position`, or else the whole frame. */
static lk_rect aperture_of(const lk_frame_summaries *summaries, int position, lk_shape shape)
{
    const lk_rect box = lk_find_target_in_frame(summaries, position, shape);
    const int rows = LK_MIN(limits.aperture_pixels, shape.rows),
              cols = LK_MIN(limits.aperture_pixels, shape.cols);
    if (!box.rows)
        return (lk_rect){0, 0, shape.rows, shape.cols};
    return (lk_rect){LK_MIN(LK_MAX(box.row + (box.rows - rows) / 2, 0), shape.rows - rows),
                     LK_MIN(LK_MAX(box.col + (box.cols - cols) / 2, 0), shape.cols - cols), rows,
                     cols};
}

/* Sums the pixels themselves, since the frame statistics leave out each run's brightest pixel. */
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

static int count_clipped(const lk_frame_summaries *summaries)
{
    double ceiling = -HUGE_VAL;
    int clipped = 0;
    for (int i = 0; i < summaries->count; i++)
        ceiling = fmax(ceiling, summaries->frames[i].stats->highest);
    for (int i = 0; i < summaries->count; i++)
        clipped += is_clipped_star(&summaries->frames[i], summaries, ceiling);
    return clipped;
}

bool lk_score_clipped_star(const lk_burst *burst, const lk_frame_summaries *summaries,
                           lk_scores *scores, lk_error *error)
{
    const int clipped = count_clipped(summaries);
    if (clipped < limits.min_clipped_frames)
        return true;

    const lk_format format = lk_burst_scored_format(burst);
    double light[LK_MAX_FRAMES], count = 0, mean = 0, squares = 0;
    for (int i = 0; i < summaries->count; i++) {
        const lk_frame_summary *frame = &summaries->frames[i];
        light[i] = 0;
        if (!isfinite(scores->of[frame->index]))
            continue;
        if (!lk_burst_load_frame(burst, frame->index, error))
            return false;
        light[i] = light_above(frame->dark_mean + summaries->black,
                               lk_view_of(lk_burst_scored_pixels(burst, frame->index), format),
                               aperture_of(summaries, i, format.shape));
        count++;
        mean += light[i];
        squares += light[i] * light[i];
    }
    mean /= count;
    const double rms = sqrt(squares / count - mean * mean);
    /* Scintillation changes the light too, so it counts little until most frames are clipped. */
    const double share = pow(fmin(clipped / count, 1), 2);
    for (int i = 0; rms > 0 && i < summaries->count; i++) {
        double *score = &scores->of[summaries->frames[i].index];
        *score += share * (1 + limits.score_rms * (mean - light[i]) / rms - *score);
    }
    return true;
}
