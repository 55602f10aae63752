#include "daemon/pipeline/bad_pixels.h"

#include "kernels/cpu/median.h"

enum {
    STEP_PX = 2,        /* to a neighbour, which in a Bayer frame has the same colour */
    MIN_NEIGHBOURS = 6, /* of eight; the other two may share a bad row or column */
    SAMPLES = 4096,     /* This many pixels give the scatter from one to the next. */
};

static const struct {
    double scatter_sigmas; /* A bad pixel differs by this many times the scatter between pixels. */
    double noise_sigmas;   /* In a dark, it also differs by this many times one frame's noise. */
    float flat_share;      /* In a flat, it also differs by this share of its neighbour. */
    float min_lit;         /* A flat's pixel under this says nothing about its neighbours. */
} limits = {.scatter_sigmas = 8, .noise_sigmas = 5, .flat_share = 0.5F, .min_lit = 0.2F};

/* The median magnitude of the difference of two normal deviates, in standard deviations. */
static const double median_difference = 0.9539;

/* A pixel differs from a neighbour of at least `min_level` by more than the greater of two limits.
 */
typedef struct rule {
    float min_difference, min_share, min_level;
} rule;

static double scatter_of(const float *image, lk_shape shape, float min_level)
{
    const size_t pixels = lk_pixel_count(shape);
    float differences[SAMPLES];
    size_t count = 0;
    for (size_t at = STEP_PX; at < pixels && count < SAMPLES;
         at += LK_CEIL_DIV(pixels, SAMPLES) | 1)
        if (image[at] >= min_level)
            differences[count++] = image[at] - image[at - STEP_PX];
    return lk_median_magnitude(differences, count) / median_difference;
}

/* At the frame's edge, the neighbour on the other side stands in. */
static int neighbour_of(int at, int step, int count)
{
    const int ahead = at + step, behind = at - step;
    return ahead >= 0 && ahead < count ? ahead : behind >= 0 && behind < count ? behind : at;
}

static bool stands_out(const float *image, lk_shape shape, int row, int col, rule limit)
{
    const float value = image[(size_t)row * shape.cols + col];
    int above = 0, below = 0;
    for (int down = -STEP_PX, seen = 0; down <= STEP_PX; down += STEP_PX) {
        const float *line = image + (size_t)neighbour_of(row, down, shape.rows) * shape.cols;
        for (int right = -STEP_PX; right <= STEP_PX; right += STEP_PX, seen++) {
            const float other = line[neighbour_of(col, right, shape.cols)];
            const float margin = LK_MAX(limit.min_difference, limit.min_share * other);
            above += other >= limit.min_level && value > other + margin;
            below += other >= limit.min_level && value < other - margin;
        }
        if (LK_MAX(above, below) + 9 - seen < MIN_NEIGHBOURS)
            return false;
    }
    return true;
}

static void mark(bool *is_bad, const float *image, lk_shape shape, rule limit)
{
    for (int row = 0; row < shape.rows; row++)
        for (int col = 0; col < shape.cols; col++, is_bad++)
            *is_bad |= !lk_is_finite(image[(size_t)row * shape.cols + col]) ||
                       stands_out(image, shape, row, col, limit);
}

void lk_mark_bad_in_dark(bool *is_bad, const float *dark, lk_shape shape, double noise)
{
    const double margin = fmax(limits.scatter_sigmas * scatter_of(dark, shape, -INFINITY),
                               limits.noise_sigmas * noise);
    mark(is_bad, dark, shape, (rule){(float)margin, .min_level = -INFINITY});
}

void lk_mark_bad_in_flat(bool *is_bad, const float *flat, lk_shape shape)
{
    const double margin = limits.scatter_sigmas * scatter_of(flat, shape, limits.min_lit);
    mark(is_bad, flat, shape, (rule){(float)margin, limits.flat_share, limits.min_lit});
}
