#include "kernels/post/noise/levels.h"

#include <stdlib.h>

#include "kernels/cpu/median.h"
#include "kernels/post/noise/model.h"

static int compare_floats(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* A pixel of the sample. Its level is a median, in which hot pixels leave no trace. */
typedef struct point {
    float level; /* first, for compare_floats */
    int row, col;
} point;

/* Around the points that are at least that bright, with a margin. */
static lk_rect rect_around(const point *points, int count, double least, int margin)
{
    int top = LK_MAX_SIDE, left = LK_MAX_SIDE, bottom = 0, right = 0;
    for (const point *each = points; each < points + count; each++) {
        if (each->level >= least) {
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

lk_levels lk_levels_of(lk_frame_part whole)
{
    enum { MOST_POINTS = 1 << 12 };    /* a planet that covers 0.1% of the frame has four */
    const double darkest_share = 0.03; /* of the frame: the corners around a large disk */
    /* Where the parts meet, as shares of the typical light above the darkest level. */
    const double dark_to = 1.0 / 16, middle_to = 1.0 / 3, bright_from = 1.0 / 2;

    const lk_sample pixels = lk_sample_of(whole, 1, (lk_moved_partner){0}, MOST_POINTS);
    point points[MOST_POINTS];
    int count = 0;
    for (int y = pixels.top; y < pixels.bottom; y += pixels.step) {
        for (int x = pixels.left; x < pixels.right && count < MOST_POINTS; x += pixels.step) {
            points[count] = (point){lk_median_around(whole.frame, whole.shape, y, x), y, x};
            count += isfinite(points[count].level) != 0;
        }
    }
    if (count == 0)
        return (lk_levels){0}; /* whose parts have no rectangle */
    qsort(points, count, sizeof *points, compare_floats);

    /* Weighted by its square, the typical light is a small planet's, and not its wide sky's. */
    const double low = points[(int)(darkest_share * count)].level;
    double squares = DBL_MIN, cubes = 0;
    for (int i = 0; i < count; i++) {
        const double light = LK_MAX(points[i].level - low, 0);
        squares += light * light;
        cubes += light * light * light;
    }
    const double light = cubes / squares;
    const lk_rect lit =
        rect_around(points, count, low + middle_to * light, pixels.step + 2 * LK_WINDOW_PX);
    return (lk_levels){
        {whole.frame, whole.shape, whole.rect, -INFINITY, low + dark_to * light},
        {whole.frame, whole.shape, lit, low + dark_to * light, low + middle_to * light},
        {whole.frame, whole.shape, lit, low + bright_from * light, INFINITY},
        lk_scale_of((lk_census){(float)low, points[count - 1].level, low, 1}),
        count_step_of(points, count),
    };
}

lk_part_noise lk_part_noise_of(lk_frame_part part, lk_moved_partner partner, lk_scale scale)
{
    enum { LEAST_WINDOWS = 48 }; /* give a variance to a third */
    const lk_sample windows = lk_sample_of(part, LK_WINDOW_PX, partner, LK_FEW_WINDOWS);
    const int pitch = part.shape.cols, step = LK_MAX(windows.step, 2); /* as share.h assumes */
    const double counts_per_span = (double)scale.span / scale.unit;
    float details[LK_FEW_WINDOWS];
    lk_window_means means = {0};
    double levels = 0;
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
            levels += level;
            for (int i = 0; i < LK_WINDOW_SUMS; i++)
                means.of[i] += (float)window.terms[i];
        }
    }
    if (count < LEAST_WINDOWS)
        return (lk_part_noise){0};
    means.count = (float)count;
    for (int i = 0; i < LK_WINDOW_SUMS; i++)
        means.of[i] /= means.count;
    const double median = lk_median_magnitude(details, count) * counts_per_span;
    const double variance = pow(median / LK_MEDIAN_OF_NORMAL, 2);
    const double error = sqrt(5.4 / count + 0.01); /* a median's, and 10% for whole counts */
    return (lk_part_noise){levels / count, variance, error, variance * lk_noise_share(&means)};
}

bool lk_exceeds_counts(const lk_levels *levels, lk_part_noise bright)
{
    const double most_steps_per_electron = 16; /* a CMOS sensor at a high gain */
    /* In deviations. A frame with more span may have been stretched, and one lower clipped. */
    const double most_span = 6, least_level = 2;
    const double sigma = sqrt(bright.noise);
    return levels->count_step > 0 && levels->scale.span / levels->scale.unit < most_span * sigma &&
           bright.level > least_level * sigma &&
           bright.noise > most_steps_per_electron * levels->count_step * bright.level;
}

/* Of the line from the dark part to a variance at the part's level. */
static double slope_to(lk_part_noise dark, lk_part_noise part, double variance)
{
    return part.detail > 0 ? (variance - dark.detail) / (part.level - dark.level) : INFINITY;
}

/*
 * The variance of photons rises in a line, and that of a texture with the square of the light, so
 * the middle part tells them apart unless it is a limb. The line's slope is the counts of one
 * electron, and the dark part's noise is seldom less than that. It can be far less, as in an EMCCD,
 * but it takes a partner that lacks the detail to believe so.
 */
lk_rise lk_rise_of(lk_part_noise dark, lk_part_noise middle, lk_part_noise bright, bool has_partner)
{
    const double least_dark_electrons = has_partner ? 0.05 : 1;
    const double most_ratio = 1.7; /* of the two parts' slopes, for one line */
    const double sure_errors = 3;
    const double least_noise_share = 0.8; /* under which share.h has seen scene */
    const double middle_slope = slope_to(dark, middle, middle.detail);
    if (bright.noise == 0) /* then the estimate rests on the middle part */
        return middle_slope < sqrt(dark.detail) ? LK_RISE_IN_DOUBT : LK_RISE_BY_SCENE;
    const double slope = slope_to(dark, bright, bright.noise);
    if (slope >
        most_ratio * slope_to(dark, middle, middle.detail * exp(sure_errors * middle.error)))
        return LK_RISE_BY_SCENE;

    const bool is_line =
        slope < most_ratio * slope_to(dark, middle, middle.detail * exp(middle.error)) &&
        middle_slope < most_ratio * slope && bright.noise > least_noise_share * bright.detail;
    const bool is_plausible = slope * least_dark_electrons < sqrt(dark.detail);
    if (is_line != is_plausible)
        return LK_RISE_IN_DOUBT;
    return is_line ? LK_RISE_BY_PHOTONS : LK_RISE_BY_SCENE;
}
