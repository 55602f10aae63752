#include "kernels/post/noise/photon_noise_check.h"

#include <stdlib.h>

#include "kernels/cpu/median.h"
#include "kernels/post/noise/model.h"

enum {
    MAX_POINTS = 1 << 12, /* A planet that covers 0.1% of the frame gets four of these. */
    MIN_WINDOWS = 48,     /* So many give a part's variance to within a third. */
};

static const struct {
    /* This share of the pixels lies below the dark level, like the corners around a large disk. */
    double darkest_share;
    /* The parts end or begin at these shares of the typical light above the dark level. */
    double dark_to, middle_to, bright_from;
    /* Rounding to whole counts adds an error of 10% to a variance, which is squared here. */
    double rounding_error;
    /* No sensor gives more steps of its counts to an electron than a CMOS one at high gain. */
    double max_steps_per_electron;
    /* A frame with more span may have been stretched, and one at a lower level clipped. */
    double max_span_sigmas, min_level_sigmas;
    /* The dark part's noise is at least this many electrons, without a partner and with one. */
    double min_dark_electrons, min_dark_electrons_paired;
    /* Two parts lie on one line if their slopes differ by less than this factor. */
    double max_slope_ratio;
    /* A difference of this many standard errors is certain. */
    double certain_errors;
    /* With a lower share of noise in the bright part, lk_noise_fraction has found scene. */
    double min_noise_share;
} limits = {
    .darkest_share = 0.03,
    .dark_to = 1.0 / 16,
    .middle_to = 1.0 / 3,
    .bright_from = 1.0 / 2,
    .rounding_error = 0.01,
    .max_steps_per_electron = 16,
    .max_span_sigmas = 6,
    .min_level_sigmas = 2,
    .min_dark_electrons = 1,
    .min_dark_electrons_paired = 0.05,
    .max_slope_ratio = 1.7,
    .certain_errors = 3,
    .min_noise_share = 0.8,
};

static int compare_floats(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* A pixel of the sample. Its level is a median, in which hot pixels leave no trace. */
typedef struct point {
    float level; /* It must come first, for compare_floats. */
    int row, col;
} point;

/* Returns the bounding box of the points at `min_level` or brighter, widened by `margin` pixels. */
static lk_rect rect_around(const point *points, int count, double min_level, int margin)
{
    int top = LK_MAX_SIDE, left = LK_MAX_SIDE, bottom = 0, right = 0;
    for (const point *each = points; each < points + count; each++) {
        if (each->level >= min_level) {
            top = LK_MIN(top, each->row - margin);
            left = LK_MIN(left, each->col - margin);
            bottom = LK_MAX(bottom, each->row + margin);
            right = LK_MAX(right, each->col + margin);
        }
    }
    return (lk_rect){top, left, bottom - top, right - left};
}

/* The greatest common divisor of the points' differences, as 16 is for 12 bits scaled to 16. */
static int count_step_of(const point *points, int count)
{
    int step = 0;
    for (const point *each = points; each < points + count; each++) {
        if (each->level < 0 || each->level > UINT16_MAX || each->level != (float)(int)each->level)
            return 0;
        for (int other = abs((int)(each->level - points->level)); other > 0 && step != 1;) {
            const int remainder = step % other;
            step = other;
            other = remainder;
        }
    }
    return step;
}

lk_brightness_split lk_brightness_split_of(lk_frame_part whole)
{
    const lk_sample_grid pixels = lk_sample_grid_of(whole, 1, (lk_moved_partner){0}, MAX_POINTS);
    point points[MAX_POINTS];
    int count = 0;
    for (int y = pixels.top; y < pixels.bottom; y += pixels.step) {
        for (int x = pixels.left; x < pixels.right && count < MAX_POINTS; x += pixels.step) {
            points[count] = (point){lk_median_around(whole.frame, whole.shape, y, x), y, x};
            count += isfinite(points[count].level) != 0;
        }
    }
    if (count == 0)
        return (lk_brightness_split){0}; /* All three parts are empty. */
    qsort(points, count, sizeof *points, compare_floats);

    /* The mean is weighted by the square of the light, so a small planet outweighs its sky. */
    const double low = points[(int)(limits.darkest_share * count)].level;
    double squares = DBL_MIN, cubes = 0;
    for (int i = 0; i < count; i++) {
        const double light = LK_MAX(points[i].level - low, 0);
        squares += light * light;
        cubes += light * light * light;
    }
    const double light = cubes / squares;
    const lk_rect lit =
        rect_around(points, count, low + limits.middle_to * light, pixels.step + 2 * LK_WINDOW_PX);
    return (lk_brightness_split){
        {whole.frame, whole.shape, whole.rect, -INFINITY, low + limits.dark_to * light},
        {whole.frame, whole.shape, lit, low + limits.dark_to * light,
         low + limits.middle_to * light},
        {whole.frame, whole.shape, lit, low + limits.bright_from * light, INFINITY},
        lk_scale_of((lk_pixel_summary){(float)low, points[count - 1].level, low, 1}),
        count_step_of(points, count),
    };
}

lk_part_noise lk_part_noise_of(lk_frame_part part, lk_moved_partner partner, lk_scale scale)
{
    const lk_sample_grid windows =
        lk_sample_grid_of(part, LK_WINDOW_PX, partner, LK_SAMPLE_WINDOWS);
    /* lk_noise_fraction assumes this spacing. */
    const int pitch = part.shape.cols, step = LK_MAX(windows.step, 2);
    const double counts_per_span = (double)scale.span / scale.unit;
    float details[LK_SAMPLE_WINDOWS];
    lk_window_means means = {0};
    double level_sum = 0;
    int count = 0;
    for (int y = windows.top; y < windows.bottom; y += step) {
        for (int x = windows.left; x < windows.right && count < LK_LENGTH(details); x += step) {
            const float *corner = part.frame + y * pitch + x;
            const double level = lk_window_mean(corner, pitch);
            if (!lk_part_has_level(part, level))
                continue;
            const lk_window window =
                lk_window_at(corner, lk_partner_at(partner, pitch, y, x), pitch, scale);
            if (isnan(window.level))
                continue;
            details[count++] = window.detail;
            level_sum += level;
            for (int i = 0; i < LK_WINDOW_SUMS; i++)
                means.of[i] += (float)window.terms[i];
        }
    }
    if (count < MIN_WINDOWS)
        return (lk_part_noise){0};
    means.count = (float)count;
    for (int i = 0; i < LK_WINDOW_SUMS; i++)
        means.of[i] /= means.count;
    const double median = lk_median_magnitude(details, count) * counts_per_span;
    const double variance = pow(median / LK_MEDIAN_OF_NORMAL, 2);
    const double error = sqrt(LK_MEDIAN_ERROR_FACTOR / count + limits.rounding_error);
    return (lk_part_noise){level_sum / count, variance, error,
                           variance * lk_noise_fraction(&means)};
}

bool lk_exceeds_sensor_noise(const lk_brightness_split *parts, lk_part_noise bright)
{
    const double sigma = sqrt(bright.noise);
    return parts->count_step > 0 &&
           parts->scale.span / parts->scale.unit < limits.max_span_sigmas * sigma &&
           bright.level > limits.min_level_sigmas * sigma &&
           bright.noise > limits.max_steps_per_electron * parts->count_step * bright.level;
}

/* Returns the slope of the line from the dark part to `variance` at the level of `part`. */
static double slope_to(lk_part_noise dark, lk_part_noise part, double variance)
{
    return part.detail > 0 ? (variance - dark.detail) / (part.level - dark.level) : INFINITY;
}

/*
 * The variance of photon noise rises linearly with the light, and that of a texture with its
 * square. So the middle part distinguishes them, unless it is a limb. The line's slope is the
 * counts of one electron, and the dark part's noise is seldom less than that. It can be far less,
 * as in an EMCCD, but that is accepted only if a partner lacks the detail.
 */
lk_rise_cause lk_rise_cause_of(lk_part_noise dark, lk_part_noise middle, lk_part_noise bright,
                               bool has_partner)
{
    const double min_dark_electrons =
        has_partner ? limits.min_dark_electrons_paired : limits.min_dark_electrons;
    const double middle_slope = slope_to(dark, middle, middle.detail);
    if (bright.noise == 0) /* The estimate then rests on the middle part. */
        return middle_slope < sqrt(dark.detail) ? LK_RISE_AMBIGUOUS : LK_RISE_BY_SCENE;
    const double slope = slope_to(dark, bright, bright.noise);
    if (slope >
        limits.max_slope_ratio *
            slope_to(dark, middle, middle.detail * exp(limits.certain_errors * middle.error)))
        return LK_RISE_BY_SCENE;

    const bool is_line = slope < limits.max_slope_ratio *
                                     slope_to(dark, middle, middle.detail * exp(middle.error)) &&
                         middle_slope < limits.max_slope_ratio * slope &&
                         bright.noise > limits.min_noise_share * bright.detail;
    const bool is_plausible = slope * min_dark_electrons < sqrt(dark.detail);
    if (is_line != is_plausible)
        return LK_RISE_AMBIGUOUS;
    return is_line ? LK_RISE_BY_PHOTONS : LK_RISE_BY_SCENE;
}
