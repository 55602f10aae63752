#include "kernels/post/noise/no_data.h"

#include <math.h>

enum {
    SAMPLE_PIXELS = 1 << 12,
    REACH_PX = 2, /* to a pixel's two neighbours, so that it may be one of a pair */
};

/* Whether a pixel can be judged by its neighbours: both are present, and all three differ. */
static bool has_neighbours(const float *at)
{
    const float left = at[-REACH_PX], right = at[REACH_PX];
    return isfinite(left) && isfinite(right) && left != right && left != *at && right != *at;
}

/* The pixels that could be judged, and those of them that lie far from their neighbours. */
typedef struct pixel_sample {
    int count, outlier_count;
    float values[SAMPLE_PIXELS], outliers[SAMPLE_PIXELS];
} pixel_sample;

static void take_sample(pixel_sample *self, const float *frame, size_t pixels)
{
    const double outlier_gaps = 4;      /* from its neighbours, in units of the gap between them */
    const uint64_t stride = 2654435761; /* a prime, so that no pattern of pixels hides from it */
    const size_t inner = pixels - LK_MIN(pixels, 2 * (size_t)REACH_PX);
    self->count = self->outlier_count = 0;
    for (size_t i = 0; i < LK_MIN(inner, SAMPLE_PIXELS); i++) {
        const float *at = frame + REACH_PX + i * stride % inner;
        if (!isfinite(*at) || !has_neighbours(at))
            continue;
        const double left = at[-REACH_PX], right = at[REACH_PX];
        self->values[self->count++] = *at;
        if (fabs(*at - (left + right) / 2) > outlier_gaps * fabs(left - right))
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

/* By more than chance would have it. */
static bool exceeds_share(int some, int all, double share)
{
    const double least_errors = 2.5;
    return some > share * all + least_errors * sqrt(share * (1 - share) * all);
}

lk_no_data lk_no_data_of(const float *frame, size_t pixels)
{
    const double least_share = 0.5; /* of a value's pixels; noise gives 0.4 at 3 deviations */
    pixel_sample sample;
    take_sample(&sample, frame, pixels);
    lk_no_data self = {0};
    for (int i = 0; i < sample.outlier_count && self.count < LK_LENGTH(self.values); i++) {
        const float value = sample.outliers[i];
        if (lk_is_no_data(&self, value))
            continue;
        const int repeats = count_equal(sample.outliers, sample.outlier_count, value);
        if (exceeds_share(repeats, repeats, least_share) && /* which spares most values a count */
            exceeds_share(repeats, count_equal(sample.values, sample.count, value), least_share))
            self.values[self.count++] = value;
    }
    return self;
}

bool lk_has_many_outliers(const float *frame, size_t pixels)
{
    const double most_share = 0.16; /* noise alone gives 0.136 */
    pixel_sample sample;
    take_sample(&sample, frame, pixels);
    return exceeds_share(sample.outlier_count, sample.count, most_share);
}
