#include "daemon/formats/master_frame.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/util/log.h"
#include "kernels/cpu/median.h"

/* Frames are compared by this many pixels, which are spread over the whole frame. */
enum { SAMPLES = 2048 };

static const struct {
    /* An outlier is this many times as far from the median frame as a typical frame is. */
    double max_distance_ratio;
    /* A frame is also an outlier if its level is off by this factor, beyond what noise explains. */
    double max_level_ratio;
    /* A distance under this fraction of the level is only rounding, or a slow drift. */
    double min_distance_fraction;
    double rounding_noise; /* in counts: the mean error of rounding to a whole number */
} thresholds = {.max_distance_ratio = 5,
                .max_level_ratio = 2,
                .min_distance_fraction = 0.02,
                .rounding_noise = 0.25};

typedef struct frame_samples {
    double level;   /* the mean of its samples */
    float distance; /* the mean distance of its samples from those of the median frame */
    bool is_outlier;
    float samples[SAMPLES];
} frame_samples;

typedef struct master {
    lk_reader *reader;
    size_t pixels;
    double min_noise; /* `rounding_noise` for integer pixels, and 0 for floats */
    int64_t count;
    frame_samples *frames;
    float *scratch; /* holds one value for each frame */
    double *mean, *plane;
} master;

static void sample_frame(frame_samples *self, const double *plane, lk_shape shape)
{
    static const double golden_ratio = 0.6180339887498949; /* its multiples spread evenly */
    double sum = 0, count = 0;
    for (int i = 0; i < SAMPLES; i++) {
        const float value = (float)plane[(size_t)(i * shape.rows / SAMPLES) * shape.cols +
                                         (size_t)(fmod(i * golden_ratio, 1) * shape.cols)];
        self->samples[i] = isfinite(value) ? value : NAN;
        sum += isfinite(value) ? value : 0;
        count += isfinite(value) != 0;
    }
    self->level = sum / count;
}

/* Averages the `used` frames that are not marked as outliers, and samples each of them. */
static bool average(master *self, int64_t used, lk_error *error)
{
    const lk_shape shape = lk_reader_file_info(self->reader).format.shape;
    memset(self->mean, 0, self->pixels * sizeof *self->mean);
    for (int64_t number = 0; number < self->count; number++) {
        lk_frame frame = {.format = {shape, LK_FLOAT64}};
        if (self->frames[number].is_outlier)
            continue;
        if (!lk_reader_read(self->reader, number, self->plane, &frame, error))
            return false;
        sample_frame(&self->frames[number], self->plane, shape);
        for (size_t i = 0; i < self->pixels; i++)
            self->mean[i] += self->plane[i] / (double)used;
    }
    return true;
}

/* Returns the median of the `values` that are not NaN. It overwrites `values`. */
static float median_of(float *values, int64_t count)
{
    float lowest = 0;
    for (int64_t i = 0; i < count; i++)
        lowest = fminf(lowest, values[i]);
    for (int64_t i = 0; i < count; i++)
        values[i] -= lowest;
    return lk_median_magnitude(values, count) + lowest;
}

/* The light on a flat may vary, so its frames are compared at one level. */
static void scale_to(master *self, double level)
{
    for (frame_samples *frame = self->frames; frame < self->frames + self->count; frame++)
        for (int i = 0; i < SAMPLES; i++)
            frame->samples[i] *= (float)(level / frame->level);
}

/* Sets each frame's `distance`, and returns their median. A missing pixel does not count. */
static double measure_distances(master *self)
{
    for (int i = 0; i < SAMPLES; i++) {
        for (int64_t j = 0; j < self->count; j++)
            self->scratch[j] = self->frames[j].samples[i];
        const float median = median_of(self->scratch, self->count);
        for (frame_samples *frame = self->frames; frame < self->frames + self->count; frame++)
            frame->distance += fmaxf(fabsf(frame->samples[i] - median), 0) / SAMPLES;
    }
    for (int64_t j = 0; j < self->count; j++)
        self->scratch[j] = self->frames[j].distance;
    return median_of(self->scratch, self->count);
}

static bool levels_differ(double a, double b, double noise)
{
    return fmax(a, b) > thresholds.max_level_ratio * fmin(a, b) &&
           fabs(a - b) > thresholds.max_distance_ratio * noise;
}

/* Returns the number of outliers. */
static int64_t mark_outliers(master *self, lk_image_role role)
{
    for (int64_t j = 0; j < self->count; j++)
        self->scratch[j] = (float)self->frames[j].level;
    const double level = median_of(self->scratch, self->count);
    if (role == LK_ROLE_FLAT)
        scale_to(self, level);
    const double median_distance = fmax(measure_distances(self), self->min_noise);
    const double max_distance = fmax(thresholds.max_distance_ratio * median_distance,
                                     thresholds.min_distance_fraction * fabs(level));
    int64_t outliers = 0;
    for (frame_samples *frame = self->frames; frame < self->frames + self->count; frame++) {
        frame->is_outlier = isnan(frame->level) || frame->distance > max_distance ||
                            levels_differ(frame->level, level, median_distance);
        outliers += frame->is_outlier;
    }
    return outliers;
}

/* Of two frames neither can be called the outlier, so this fails if their levels differ. */
static bool check_pair(const master *self, lk_error *error)
{
    const frame_samples *pair = self->frames;
    const double step = pair[1].level - pair[0].level;
    float differences[SAMPLES];
    for (int i = 0; i < SAMPLES; i++)
        differences[i] = pair[1].samples[i] - pair[0].samples[i] - (float)step;
    const double noise = fmax(lk_median_magnitude(differences, SAMPLES), self->min_noise);
    return !levels_differ(pair[0].level, pair[1].level, noise) ||
           lk_fail(error, "its two frames are at %.4g and %.4g; remove the wrong one",
                   pair[0].level, pair[1].level);
}

static bool reject_outliers(master *self, lk_image_role role, const char *path, lk_error *error)
{
    if (self->count < 3)
        return self->count == 1 || check_pair(self, error);
    const int64_t outliers = mark_outliers(self, role);
    if (outliers == 0 || outliers == self->count)
        return true;
    if (2 * outliers >= self->count)
        return lk_fail(error,
                       "%" PRId64 " of its %" PRId64 " frames are unlike the rest; remove "
                       "the wrong ones",
                       outliers, self->count);
    int64_t first = 0;
    while (!self->frames[first].is_outlier)
        first++;
    lk_log(LK_WARNING,
           "%s: %" PRId64 " of its %" PRId64 " frames are unlike the rest and are left out; the "
           "first is frame %" PRId64,
           path, outliers, self->count, first);
    return average(self, self->count - outliers, error);
}

double *lk_master_frame_read(lk_reader *reader, lk_image_role role, const char *path,
                             lk_error *error)
{
    const lk_file_info file_info = lk_reader_file_info(reader);
    const size_t pixels = (size_t)file_info.format.shape.rows * file_info.format.shape.cols;
    master self = {
        .reader = reader,
        .pixels = pixels,
        .min_noise = file_info.format.type < LK_FLOAT32 ? thresholds.rounding_noise : 0,
        .count = file_info.frames,
        .frames = calloc(file_info.frames, sizeof *self.frames),
        .scratch = calloc(file_info.frames, sizeof *self.scratch),
        .mean = calloc(pixels, sizeof *self.mean),
        .plane = calloc(pixels, sizeof *self.plane),
    };
    const bool ok = self.frames && self.scratch && self.mean && self.plane
                        ? average(&self, self.count, error) &&
                              (role == LK_ROLE_MASK || reject_outliers(&self, role, path, error))
                        : lk_fail_memory(error);
    free(self.frames);
    free(self.scratch);
    free(self.plane);
    if (ok)
        return self.mean;
    free(self.mean);
    return NULL;
}
