#include "kernels/post/noise/no_data.h"

#include <math.h>

enum {
    SAMPLE_PIXELS = 1 << 12,
    NEIGHBOUR_PX = 2, /* Neighbours are taken this far away, so that pairs of outliers are found. */
};

static const struct {
    double outlier_gaps; /* An outlier lies this many gaps between its neighbours from them. */
    double min_standard_errors; /* A share must exceed its threshold by this much to count. */
    double no_data_share;       /* Over this share of a "no data" value's pixels are outliers. */
    double max_outlier_share;   /* With more outliers in all, most windows have one. */
} limits = {
    .outlier_gaps = 4,
    .min_standard_errors = 2.5,
    .no_data_share = 0.5,      /* Noise gives 0.4 for a value at 3 standard deviations. */
    .max_outlier_share = 0.16, /* Noise alone gives 0.136. */
};

/* Whether a pixel can be judged by its neighbours: both are present, and all three differ. */
static bool has_neighbours(const float *at)
{
    const float left = at[-NEIGHBOUR_PX], right = at[NEIGHBOUR_PX];
    return isfinite(left) && isfinite(right) && left != right && left != *at && right != *at;
}

/* The pixels that could be judged, and those of them that lie far from their neighbours. */
typedef struct pixel_sample {
    int count, outlier_count;
    float values[SAMPLE_PIXELS], outliers[SAMPLE_PIXELS];
} pixel_sample;

static void take_sample(pixel_sample *self, const float *frame, size_t pixels)
{
    /* It is prime, so the sample follows no pattern in the frame. */
    const uint64_t stride = 2654435761;
    const size_t inner = pixels - LK_MIN(pixels, 2 * (size_t)NEIGHBOUR_PX);
    self->count = self->outlier_count = 0;
    for (size_t i = 0; i < LK_MIN(inner, SAMPLE_PIXELS); i++) {
        const float *at = frame + NEIGHBOUR_PX + i * stride % inner;
        if (!isfinite(*at) || !has_neighbours(at))
            continue;
        const double left = at[-NEIGHBOUR_PX], right = at[NEIGHBOUR_PX];
        self->values[self->count++] = *at;
        if (fabs(*at - (left + right) / 2) > limits.outlier_gaps * fabs(left - right))
            self->outliers[self->outlier_count++] = *at;
    }
}

static int count_equal(const float *values, int count, float value)
{
    int equal = 0;
#pragma omp simd reduction(+ : equal)
    for (int i = 0; i < count; i++)
        equal += values[i] == value;
    return equal;
}

/* Returns whether `some` out of `all` is significantly more than `share`. */
static bool exceeds_share(int some, int all, double share)
{
    return some > share * all + limits.min_standard_errors * sqrt(share * (1 - share) * all);
}

lk_no_data lk_no_data_of(const float *frame, size_t pixels)
{
    pixel_sample sample;
    take_sample(&sample, frame, pixels);
    lk_no_data self = {0};
    for (int i = 0; i < sample.outlier_count && self.count < LK_LENGTH(self.values); i++) {
        const float value = sample.outliers[i];
        if (lk_is_no_data(&self, value))
            continue;
        const int repeats = count_equal(sample.outliers, sample.outlier_count, value);
        /* The first test is implied by the second, and saves counting most values. */
        if (exceeds_share(repeats, repeats, limits.no_data_share) &&
            exceeds_share(repeats, count_equal(sample.values, sample.count, value),
                          limits.no_data_share))
            self.values[self.count++] = value;
    }
    return self;
}

bool lk_has_many_outliers(const float *frame, size_t pixels)
{
    pixel_sample sample;
    take_sample(&sample, frame, pixels);
    return exceeds_share(sample.outlier_count, sample.count, limits.max_outlier_share);
}
