#include "daemon/formats/master_frame.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/util/log.h"
#include "kernels/cpu/median.h"

/* Frames are compared by this many pixels, from all over them. */
enum { SAMPLES = 2048 };

/* A frame is wild if it is this many times as far from the median frame as a typical one is. */
static const double most_distance_ratio = 5;
/* Or if it has this many times the usual level, or as much less, and noise cannot explain that. */
static const double most_level_ratio = 2;
/* A distance under this share of the level is never wild: it is rounding, or a slow drift. */
static const double least_wild_distance = 0.02;

typedef struct summary {
    double level;   /* the mean of its samples */
    float distance; /* their mean one from those of the median frame */
    bool is_wild;
    float samples[SAMPLES];
} summary;

typedef struct master {
    lk_reader *reader;
    size_t pixels;
    double least_noise; /* that rounding to whole counts gives; 0 for floats */
    int64_t count;
    summary *frames;
    float *column; /* room for a value of each frame */
    double *mean, *plane;
} master;

static void summarise(summary *self, const double *plane, lk_shape shape)
{
    static const double golden_ratio = 0.6180339887498949; /* whose multiples fall evenly */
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

/* Averages the frames that are not known to be wild. */
static bool average(master *self, int64_t used, lk_error *error)
{
    const lk_shape shape = lk_reader_contents(self->reader).format.shape;
    memset(self->mean, 0, self->pixels * sizeof *self->mean);
    for (int64_t number = 0; number < self->count; number++) {
        lk_frame frame = {.format = {shape, LK_FLOAT64}};
        if (self->frames[number].is_wild)
            continue;
        if (!lk_reader_read(self->reader, number, self->plane, &frame, error))
            return false;
        summarise(&self->frames[number], self->plane, shape);
        for (size_t i = 0; i < self->pixels; i++)
            self->mean[i] += self->plane[i] / (double)used;
    }
    return true;
}

/* Of the values that are not NaN, which it shifts so that none is negative. */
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
    for (summary *frame = self->frames; frame < self->frames + self->count; frame++)
        for (int i = 0; i < SAMPLES; i++)
            frame->samples[i] *= (float)(level / frame->level);
}

/* Returns that of a typical frame. A pixel that only some frames lack does not count. */
static double measure_distances(master *self)
{
    for (int i = 0; i < SAMPLES; i++) {
        for (int64_t j = 0; j < self->count; j++)
            self->column[j] = self->frames[j].samples[i];
        const float usual = median_of(self->column, self->count);
        for (summary *frame = self->frames; frame < self->frames + self->count; frame++)
            frame->distance += fmaxf(fabsf(frame->samples[i] - usual), 0) / SAMPLES;
    }
    for (int64_t j = 0; j < self->count; j++)
        self->column[j] = self->frames[j].distance;
    return median_of(self->column, self->count);
}

static bool levels_clash(double a, double b, double noise)
{
    return fmax(a, b) > most_level_ratio * fmin(a, b) && fabs(a - b) > most_distance_ratio * noise;
}

/* Returns how many it marks. */
static int64_t mark_wild(master *self, lk_image_role role)
{
    for (int64_t j = 0; j < self->count; j++)
        self->column[j] = (float)self->frames[j].level;
    const double level = median_of(self->column, self->count);
    if (role == LK_ROLE_FLAT)
        scale_to(self, level);
    const double typical = fmax(measure_distances(self), self->least_noise);
    const double most = fmax(most_distance_ratio * typical, least_wild_distance * fabs(level));
    int64_t wild = 0;
    for (summary *frame = self->frames; frame < self->frames + self->count; frame++) {
        frame->is_wild = isnan(frame->level) || frame->distance > most ||
                         levels_clash(frame->level, level, typical);
        wild += frame->is_wild;
    }
    return wild;
}

/* Two frames cannot outvote each other. */
static bool check_pair(const master *self, lk_error *error)
{
    const summary *pair = self->frames;
    const double step = pair[1].level - pair[0].level;
    float differences[SAMPLES];
    for (int i = 0; i < SAMPLES; i++)
        differences[i] = pair[1].samples[i] - pair[0].samples[i] - (float)step;
    const double noise = fmax(lk_median_magnitude(differences, SAMPLES), self->least_noise);
    return !levels_clash(pair[0].level, pair[1].level, noise) ||
           lk_fail(error, "its two frames are at %.4g and %.4g; remove the wrong one",
                   pair[0].level, pair[1].level);
}

static bool leave_out_wild(master *self, lk_image_role role, const char *path, lk_error *error)
{
    if (self->count < 3)
        return self->count == 1 || check_pair(self, error);
    const int64_t wild = mark_wild(self, role);
    if (wild == 0 || wild == self->count)
        return true;
    if (2 * wild >= self->count)
        return lk_fail(error,
                       "%" PRId64 " of its %" PRId64 " frames are unlike the rest; remove "
                       "the wrong ones",
                       wild, self->count);
    int64_t first = 0;
    while (!self->frames[first].is_wild)
        first++;
    lk_log(LK_WARNING,
           "%s: %" PRId64 " of its %" PRId64 " frames are unlike the rest and are left out; the "
           "first is frame %" PRId64,
           path, wild, self->count, first);
    return average(self, self->count - wild, error);
}

double *lk_master_read(lk_reader *reader, lk_image_role role, const char *path, lk_error *error)
{
    const lk_contents contents = lk_reader_contents(reader);
    const size_t pixels = (size_t)contents.format.shape.rows * contents.format.shape.cols;
    master self = {
        .reader = reader,
        .pixels = pixels,
        .least_noise = contents.format.type < LK_FLOAT32 ? 0.25 : 0,
        .count = contents.frames,
        .frames = calloc(contents.frames, sizeof *self.frames),
        .column = calloc(contents.frames, sizeof *self.column),
        .mean = calloc(pixels, sizeof *self.mean),
        .plane = calloc(pixels, sizeof *self.plane),
    };
    const bool ok = self.frames && self.column && self.mean && self.plane
                        ? average(&self, self.count, error) &&
                              (role == LK_ROLE_MASK || leave_out_wild(&self, role, path, error))
                        : lk_fail_memory(error);
    free(self.frames);
    free(self.column);
    free(self.plane);
    if (ok)
        return self.mean;
    free(self.mean);
    return NULL;
}
