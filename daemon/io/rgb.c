#include "daemon/io/rgb.h"

enum {
    COLOURS = 3,
    FINE_STEP_PX = 2, /* seeing changes detail of this size, and demosaicing hardly does */
    COARSE_STEP_PX = 12,
};

/* The brightest colour over the faintest. Steady frames stay well below this. */
static const double least_gain_ratio = 1.15;
/* The sharpest pair of colours over the least sharp. Frames differ by tens of percent. */
static const double most_sharpness_ratio = 1.06;
/* Of the coarse detail in two planes. Below this they show noise, or different scenes. */
static const double least_correlation = 0.5;

/* Sums over the picture, by plane, of the differences between pixels that are a step apart. */
typedef struct detail {
    double own[COLOURS];    /* their squares */
    double shared[COLOURS]; /* the product of the other two planes', to which noise adds nothing */
} detail;

static void add_pair(detail *self, const float *planes, size_t plane_size, size_t from, size_t to)
{
    double change[COLOURS];
    for (int i = 0; i < COLOURS; i++)
        change[i] = (double)planes[i * plane_size + to] - planes[i * plane_size + from];
    if (!isfinite(change[0] + change[1] + change[2]))
        return;
    for (int i = 0; i < COLOURS; i++) {
        self->own[i] += change[i] * change[i];
        self->shared[i] += change[(i + 1) % COLOURS] * change[(i + 2) % COLOURS];
    }
}

static detail measure(const float *planes, lk_shape shape, size_t step)
{
    const size_t rows = shape.rows, cols = shape.cols;
    detail found = {0};
    for (size_t y = 0; y + step < rows; y++) {
        for (size_t at = y * cols; at + step < (y + 1) * cols; at++) {
            add_pair(&found, planes, rows * cols, at, at + step);
            add_pair(&found, planes, rows * cols, at, at + step * cols);
        }
    }
    return found;
}

static double highest_over_lowest(const double values[COLOURS])
{
    return fmax(values[0], fmax(values[1], values[2])) /
           fmin(values[0], fmin(values[1], values[2]));
}

bool lk_planes_look_like_rgb(const float *planes, lk_shape shape)
{
    const detail coarse = measure(planes, shape, COARSE_STEP_PX);
    for (int i = 0; i < COLOURS; i++)
        if (coarse.shared[i] <=
            least_correlation * sqrt(coarse.own[(i + 1) % COLOURS] * coarse.own[(i + 2) % COLOURS]))
            return false;
    if (highest_over_lowest(coarse.shared) < least_gain_ratio)
        return false;

    const detail fine = measure(planes, shape, FINE_STEP_PX);
    double sharpness[COLOURS];
    for (int i = 0; i < COLOURS; i++)
        sharpness[i] = fmax(fine.shared[i], 0) / coarse.shared[i];
    return highest_over_lowest(sharpness) <= most_sharpness_ratio;
}
